/* Where a kernel keeps what we read of its tasks. */
#pragma once

#include "vmm/linux/structs.h"

#define TASK_MAX_SPAN (32U << 10)

struct task_fields {
	struct field tid, pid, comm, stack, flags, state, exit_state, on_cpu, cpu, parent, cred;
	struct field uid, mm, pgd, tasks, signal, thread_head, thread_node, start_time, canary;
	struct field kthread, voluntary_switches, forced_switches;
	struct field runtime, ran_at, handlers, cgroups, ids;
	uint64_t span; /* of the start of a task_struct, which has all that `struct task` tells */
	gva_t init_task;
	uint64_t
		stack_size; /* 0 if unknown. The kernel fills it in, once it has all its symbols. */
};

/* Malloc'ed. */
struct task_fields *task_fields_find(const struct kernel *kernel);

/* A member of task_struct by its name or, unless that is NULL, by its `older` one. */
struct field task_field(const struct kernel *kernel, const char *path, const char *older);
