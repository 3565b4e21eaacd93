/* The variables that tell how a guest is doing, also in a kernel that lists no data symbols. */
#pragma once

#include "vmm/linux/memory.h"

enum variable {
	VARIABLE_TAINT,
	VARIABLE_PANIC_CPU,
	VARIABLE_SWAP_TOTAL,
	/* These are added to a CPU's base: */
	VARIABLE_RUNQUEUES,
	VARIABLE_TICK_STATE, /* a struct tick_sched */
};

/* Its address, or 0 with the error set. */
gva_t variable_find(const struct kernel *kernel, enum variable variable);
