/* The guest's tasks and CPUs. */
#pragma once

#include "vmm/base/progress.h"
#include "vmm/base/util.h"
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

/* The task that a stopped vCPU runs. */
int task_of_vcpu(const struct kernel *kernel, const struct vcpu_registers *registers, gva_t *out);

/* Where code in the guest finds its context. */
struct task_layout {
	uint64_t stack_size;
	uint64_t interrupt_stack_size;
	/* Offsets in task_struct: */
	uint32_t tid;
	uint32_t pid;
	uint32_t comm;
	uint32_t stack;
	/* On x86-64 displacements from %gs. Elsewhere offsets in task_struct, and no `current`. */
	uint64_t current;
	uint64_t cpu;
	uint64_t preempt_count;
};

int task_layout_read(const struct kernel *kernel, struct task_layout *out);

/* nr_cpu_ids, or -1. */
int cpus_possible(const struct kernel *kernel);

/* The lowest address of that CPU's interrupt stack, or 0 if it has none (yet). */
gva_t cpu_interrupt_stack(const struct kernel *kernel, unsigned int cpu);

enum context {
	CONTEXT_TASK,
	CONTEXT_SOFTIRQ,
	CONTEXT_HARDIRQ,
	CONTEXT_NMI,
};

/* The bits of the preempt count that mean each context; they moved between releases. */
struct context_masks {
	uint32_t serving_softirq;
	uint32_t hardirq;
	uint32_t nmi;
};

void context_masks_read(const struct kernel *kernel, struct context_masks *out);
