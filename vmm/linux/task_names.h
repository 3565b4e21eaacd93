/* The names that /proc gives to kernel threads, which can be longer than a task's `comm`. */
#pragma once

#include "vmm/linux/tasks.h"

/* Replaces the `comm` in `name` with what /proc shows, given the task's flags. */
void kernel_thread_name(const struct kernel *kernel, gva_t task, uint64_t flags,
			char name[TASK_NAME_SIZE]);
