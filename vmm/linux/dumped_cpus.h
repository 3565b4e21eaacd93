/*
 * Most dumps have only a vCPU's general registers, which name neither its kernel nor its task. So
 * each is matched to the CPU of a kernel on whose stack it stands.
 */
#pragma once

#include "vmm/linux/memory.h"

struct dumped_votes {
	unsigned int certain; /* vCPUs that stand on a stack of one of the kernel's current tasks */
	unsigned int likely; /* others in its code */
	unsigned int foreign; /* others that run some kernel */
};

int dumped_cpus_vote(const struct kernel *kernel, struct dumped_votes *out);

/* Gives the dump's vCPUs the system registers that they had in this kernel. */
int dumped_cpus_complete(const struct kernel *kernel);
