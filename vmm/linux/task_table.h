/* The guest's threads or processes with what they use, as ps and top list them. */
#pragma once

#include "vmm/linux/task_details.h"

/* What cannot be read is -1 or NULL. */
struct task_row {
	struct task task; /* for a process its leader, in the state of its busiest thread */
	int64_t process_ns; /* the CPU time of the whole process. Only a leader's row has it. */
	int64_t resident, swapped; /* bytes */
	int32_t inner_pid, inner_tid; /* in its own pid namespace */
	uint32_t threads; /* of its process */
	const char *command_line; /* "" for a kernel thread or a zombie */
	const char *cgroup;
	bool command_line_is_cut;
	struct arguments_place arguments;

	uint64_t read_at; /* by the host's clock */
	/* A sampler fills in these: */
	uint64_t uncounted_ns; /* that its threads have run since their last ticks */
	double cpu_percent; /* of one CPU */
};

struct task_counts {
	uint32_t processes, threads;
	uint32_t running, blocked; /* threads in the states R and D */
	uint32_t zombies; /* processes */
};

enum task_scope {
	TASKS_BY_THREAD,
	TASKS_BY_PROCESS,
};

struct task_table {
	VECTOR(struct task_row) rows; /* by pid and tid */
	struct task_counts counts;
	VECTOR(struct task) on_cpus;
	struct map strings; /* of the rows */
	struct table_filler *filler;
};

/*
 * Fills a zeroed table in small steps, with the promises of a task_walk. Unless it is NULL,
 * `previous` is an earlier table by process of the same kernel, which lasts until this one is done.
 * What cannot have changed is taken from there.
 */
int task_table_begin(struct task_table *table, const struct kernel *kernel, enum task_scope scope,
		     const struct task_table *previous);
enum progress task_table_step(struct task_table *table);

/* At any point, and also after the kernel has been closed. Leaves it zeroed. */
void task_table_free(struct task_table *table);

/* In a table by process: the row with that pid; that of the very process that `leader` leads. */
struct task_row *task_table_row(const struct task_table *table, int32_t pid);
const struct task_row *task_table_find(const struct task_table *table, const struct task *leader);
