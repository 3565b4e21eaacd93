/* What each CPU has spent its time on, as /proc/stat tells it. */
#pragma once

#include "vmm/linux/runqueues.h"
#include "vmm/linux/types.h"

enum cpu_kind {
	CPU_USER,
	CPU_NICE,
	CPU_SYSTEM,
	CPU_IRQ,
	CPU_SOFTIRQ,
	CPU_STEAL,
	CPU_IOWAIT,
	CPU_IDLE,
	/* The kernel has no such count. It is for a CPU that had a task and took no tick. */
	CPU_STALLED,
	CPU_KINDS,
};

struct cpu_times {
	uint64_t ns[CPU_KINDS];
};

struct cpu_time_fields {
	uint64_t statistics; /* the per-CPU struct kernel_cpustat */
	struct field kinds[CPU_STALLED];

	/* An idle CPU takes no ticks. The sleep that it is in counts only once it wakes. */
	uint64_t sleep; /* a per-CPU struct with these fields; 0 in a kernel that always ticks */
	struct field asleep, asleep_since;
	uint64_t asleep_mask;
	struct field idle_sum, iowait_sum; /* where they take the place of those in `statistics` */

	/* Nor does a nohz_full CPU that has one task. These are of task_struct. */
	struct field mode, mode_since, user_pending, system_pending, priority;
	int64_t mode_system;
};

int cpu_time_fields_find(const struct kernel *kernel, struct cpu_time_fields *out);

/* `now` is the guest's monotonic clock. */
int cpu_times_read(struct reader *reader, const struct cpu_time_fields *fields,
		   const struct runqueues *queues, unsigned int cpu, uint64_t now,
		   struct cpu_times *out);
