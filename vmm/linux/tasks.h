/* The guest's tasks and CPUs. */
#pragma once

#include "vmm/base/progress.h"
#include "vmm/base/util.h"
#include "vmm/linux/context.h"
#include "vmm/linux/kernel.h"

#define TASK_COMM_SIZE 16
#define TASK_NAME_SIZE 64

struct task {
	gva_t address; /* of its task_struct */
	gva_t stack; /* the lowest address of its kernel stack; 0 if it has none any more */
	/* What it points to: its mm_struct, signal_struct, parent, cred, css_set and struct pid. */
	gva_t mm, signal, parent, cred, cgroups, ids;
	uint64_t start_time;
	uint64_t cpu_ns; /* its own, up to its last tick or switch */
	uint64_t ran_at; /* when that was, by its runqueue's task clock; 0 if unknown */
	int32_t pid; /* as user space says it: the thread group */
	int32_t tid;
	int32_t ppid;
	uint32_t uid;
	uint32_t flags;
	uint32_t cpu;
	char state; /* as ps shows it */
	bool kernel_thread;
	bool on_cpu;
	bool alone; /* in its process */
	bool released; /* it has been reaped, and its time is now its process's */
	char comm[TASK_NAME_SIZE]; /* as /proc has it, which for a kernel thread may be long */
};

struct tasks {
	VECTOR(struct task) list;
};

/*
 * Replaces `out` with every thread but the idle tasks, by pid and tid, reading one in each step.
 * The guest may run, within steps and between them: a task that lives throughout is there once, and
 * one that starts or ends meanwhile at most once. `out` is of no use before the walk is done.
 */
struct task_walk *task_walk_open(const struct kernel *kernel, struct tasks *out);
/* The same, and cheaper: each task is as task_glimpse() leaves it. */
struct task_walk *task_walk_open_brief(const struct kernel *kernel, struct tasks *out);
enum progress task_walk_step(struct task_walk *walk);
/* At any point, and also after the kernel has been closed. Takes NULL. */
void task_walk_close(struct task_walk *walk);

int task_read(const struct kernel *kernel, gva_t address, struct task *out);
/* The same, for many tasks in a row. */
struct reader;
int task_read_through(struct reader *reader, gva_t address, struct task *out);

/* Its two halves: all that the task_struct itself holds; `ppid`, `uid` and a long name. */
int task_glimpse(struct reader *reader, gva_t address, struct task *out);
void task_complete(struct reader *reader, struct task *task);

/* Of two readings at one address. */
bool task_is_same(const struct task *earlier, const struct task *now);

/* A set of states, in which T also stands for t. An empty one lets every task pass. */
static inline uint32_t task_state_bit(char state)
{
	return 1U << (state & 31);
}

static inline bool task_is_in(const struct task *task, uint32_t states)
{
	return !states || states & task_state_bit(task->state);
}

/* The task that the kernel has on one of its CPUs, or 0. */
gva_t task_of_cpu(const struct kernel *kernel, unsigned int cpu);

/* The task that a stopped vCPU runs. */
int task_of_vcpu(const struct kernel *kernel, const struct vcpu_registers *registers, gva_t *out);
