/* What the scheduler knows of each CPU. */
#pragma once

#include "vmm/linux/live_list.h"
#include "vmm/linux/tasks.h"

struct runqueue {
	gva_t base; /* of the CPU's per-CPU variables */
	gva_t current; /* its task */
	uint64_t clock; /* when it last scheduled or ticked, on the clock of the kernel log */
	uint64_t task_clock; /* the same, less the time that was stolen from its tasks */
	uint32_t runnable;
	bool online;
	bool idle;
	bool awaits_io; /* a task that last ran here does */
};

struct runqueues {
	gva_t variable;
	struct field current, idle, clock, task_clock, runnable, awaiting_io;

	VECTOR(struct runqueue) cpus; /* by number, up to the last possible one */
	uint64_t now; /* the latest of their clocks, which lags while all of them sleep */
};

/* Fills a zeroed `out` with all but `cpus` and `now`, which each runqueues_read() replaces. */
int runqueues_find(const struct kernel *kernel, struct runqueues *out);
int runqueues_read(struct reader *reader, struct runqueues *queues);
void runqueues_free(struct runqueues *queues);

/* Whether each CPU runs its idle task. False if there is no telling. */
bool runqueues_are_idle(const struct kernel *kernel);

/* As cpu_is_offline() has it, for many CPUs in a row. */
bool runqueues_is_online(struct reader *reader, unsigned int cpu);

/* How long before `now` the CPU time of one of its tasks was last counted. */
int64_t runqueue_time_since(const struct runqueue *queue, uint64_t now, const struct task *task);

/* How long ago a task that cannot run last ran; else, or if there is no telling, -1. */
int64_t runqueues_time_off_cpu(const struct kernel *kernel, const struct runqueues *queues,
			       const struct task *task);
