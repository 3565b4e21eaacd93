/* What our code in the guest can read by itself in this kernel. The rest takes a hypercall. */
#pragma once

#include "proto/abi.h"
#include "vmm/linux/kernel.h"

struct readers {
	bool read_memory; /* beyond the running task */
	bool walk_stacks;
	uint32_t task_size; /* so much of a task is sure to be there */
	struct exo_reader_kit kit;
};

void readers_find(const struct kernel *kernel, struct readers *out);
