/* The stacks of all vCPUs and tasks of a guest that may be running. */
#pragma once

#include "vmm/linux/unwind.h"

struct stack {
	struct task task; /* its address is 0 for a vCPU that runs none */
	size_t first_frame;
	size_t depth;
	/* Of a vCPU: */
	gva_t pc;
	bool user;
};

struct stacks {
	VECTOR(struct stack) vcpus; /* by number, all from one moment */
	VECTOR(struct stack) tasks; /* the others, each from a moment of its own */
	VECTOR(struct stack_frame) frames;
};

/*
 * Both pause the machine, but only for its vCPUs and a few tasks at a time, and leave it as they
 * found it. After a failure, `out` holds what could be read.
 */
int stacks_read_vcpus(const struct kernel *kernel, struct stacks *out);
int stacks_read_all(const struct kernel *kernel, struct stacks *out);
void stacks_free(struct stacks *stacks);
