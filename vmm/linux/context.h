/* Where the kernel keeps the current task, the CPU's number, the preempt count and its stacks. */
#pragma once

#include "vmm/linux/memory.h"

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

/* Sets a bit for each of so many CPUs that is online, or for all if there is no telling. */
void cpus_online(const struct kernel *kernel, uint8_t *bits, size_t count);

/* False if there is no telling. */
bool cpu_is_offline(const struct kernel *kernel, uint64_t cpu);

/* Has it crashed, or begun to shut down? */
bool kernel_has_ended(const struct kernel *kernel);

/*
 * Has kdump started it? Then the other vCPUs are parked in the kernel that crashed, at addresses
 * which without KASLR mean something in this one too.
 */
bool kernel_follows_a_crash(const struct kernel *kernel);

/* What to add to the result of per_cpu_find() for that CPU. */
gva_t per_cpu_base(const struct kernel *kernel, unsigned int cpu);

/* The lowest address of that CPU's interrupt stack, or 0 if it has none (yet). */
gva_t cpu_interrupt_stack(const struct kernel *kernel, unsigned int cpu);

/* `stack` is the lowest address of a task's or an interrupt stack, or 0. */
bool stack_holds(const struct kernel *kernel, gva_t stack, gva_t sp);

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

/* The size of a task's stack, or 0 if there is no telling. */
uint64_t task_stack_size(const struct kernel *kernel);

/* A per-CPU variable's distance from a CPU's base, or that of `hot_name` in x86's pcpu_hot. */
bool per_cpu_find(const struct kernel *kernel, const char *name, const char *hot_name,
		  uint64_t *out);
