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
	uint64_t start_time;
	int32_t pid; /* as user space says it: the thread group */
	int32_t tid;
	int32_t ppid;
	uint32_t uid;
	uint32_t cpu;
	char state; /* as ps shows it */
	bool kernel_thread;
	bool on_cpu;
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
enum progress task_walk_step(struct task_walk *walk);
/* At any point, and also after the kernel has been closed. Takes NULL. */
void task_walk_close(struct task_walk *walk);

int task_read(const struct kernel *kernel, gva_t address, struct task *out);
/* The same, for many tasks in a row. */
struct reader;
int task_read_through(struct reader *reader, gva_t address, struct task *out);

/* The task that the kernel has on one of its CPUs, or 0. */
gva_t task_of_cpu(const struct kernel *kernel, unsigned int cpu);

/* The task that a stopped vCPU runs. */
int task_of_vcpu(const struct kernel *kernel, const struct vcpu_registers *registers, gva_t *out);
