/* Whom a blocked task waits for, in a kernel that notes that for its reports of hung tasks. */
#pragma once

#include "vmm/linux/live_list.h"
#include "vmm/linux/tasks.h"

struct lock_fields {
	struct field blocker; /* of task_struct; missing if the kernel keeps no such note */
	struct field mutex_owner, semaphore_owner;
};

struct lock_holder {
	int32_t tid; /* 0 if there is no telling */
	char comm[TASK_COMM_SIZE + 1];
};

void lock_fields_find(const struct kernel *kernel, struct lock_fields *out);

/* Of a mutex, or of an rw_semaphore that is held to write. `task` must be off its CPU meanwhile. */
struct lock_holder lock_holder_read(struct reader *reader, const struct lock_fields *fields,
				    const struct task *task);
