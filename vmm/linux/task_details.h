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
	uint32_t mm_span; /* from its start to the end of all those; 0 if one is missing */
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

struct address_space {
	int64_t resident, swapped; /* in bytes, as VmRSS and VmSwap; -1 if unknown */
	gva_t arguments_start, arguments_end, environment_end;
};

/* `mm` must be older than the last details_forget(), if any. */
int details_address_space(struct details *details, gva_t mm, struct address_space *out);
void details_forget(struct details *details);

/* Where a process's arguments were last read. Zero it for another address space. */
struct arguments_place {
	gva_t start;
	struct user_place place;
};

/* With spaces between the arguments, and a NUL. Returns 1 if it is cut short, else 0 or -1. */
int details_command_line(struct details *details, const struct task *task,
			 const struct address_space *space, struct arguments_place *known,
			 char out[COMMAND_LINE_MOST + 1]);

/* Its effective uid, or -1. */
int64_t details_uid(struct details *details, const struct task *task);

/* Its id in its own pid namespace, or -1. */
int32_t details_inner_id(struct details *details, const struct task *task);

/* The CPU time of a process's threads, also of those that have ended, or -1. */
int64_t details_process_time(struct details *details, const struct task *threads, size_t count);
