/*
 * What /proc tells of a task beyond its task_struct. All of it lies behind pointers, so the caller
 * checks afterwards that the task still lives and still has them.
 */
#pragma once

#include "vmm/base/map.h"
#include "vmm/linux/live_list.h"
#include "vmm/linux/tasks.h"

#define COMMAND_LINE_MOST 4096

struct detail_fields {
	/* Of mm_struct: */
	struct field counters, arguments_start, arguments_end, environment_end;
	/* Of each of its counters. The second is missing where they are plain numbers. */
	struct field count, per_cpu_counts;
	uint32_t counter_size;
	int64_t anonymous, file, shared, swapped; /* their indices */

	struct field ended_threads_ns; /* of signal_struct */
	struct field level, number; /* of struct pid, and of each of its upids */
	uint32_t upids, upid_size;
};

/* Start with `reader` and `fields` set. */
struct details {
	struct reader reader;
	struct detail_fields fields;

	VECTOR(gva_t) bases; /* of the online CPUs */
	struct map pages; /* copies of per-CPU pages, each of which serves hundreds of processes */
	uint64_t pages_since;
};

/* What is missing makes only those calls fail that need it. */
void detail_fields_find(const struct kernel *kernel, struct detail_fields *out);
void details_free(struct details *details);

/* In bytes, as VmRSS and VmSwap. `mm` must be older than the last details_forget(), if any. */
int details_memory(struct details *details, gva_t mm, int64_t *resident, int64_t *swapped);
void details_forget(struct details *details);

/* With spaces between the arguments, and a NUL. Returns 1 if it is cut short, else 0 or -1. */
int details_command_line(struct details *details, const struct task *task,
			 char out[COMMAND_LINE_MOST + 1]);

/* Its id in its own pid namespace, or -1. */
int32_t details_inner_id(struct details *details, const struct task *task);

/* The CPU time of a process's threads, also of those that have ended, or -1. */
int64_t details_process_time(struct details *details, const struct task *threads, size_t count);
