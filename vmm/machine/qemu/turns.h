/*
 * Lets the vCPUs of a guest run one at a time. QEMU ignores a request to pause a guest that stands
 * still, so one turn passes into the next without a stop that its monitor could see.
 */
#pragma once

#include "vmm/machine/qemu/gdb.h"

enum turns_state {
	TURNS_NONE, /* the guest stands still, and the pause is ours */
	TURNS_RUNNING,
	TURNS_CUT_SHORT, /* by someone else's stop, which is to last */
};

struct turns {
	enum turns_state state;
	struct buffer threads; /* the stub's names for the vCPUs, each with its NUL */
};

/* Gives each vCPU a turn, and leaves the last one running. Each of the `begun` will end in a stop.
 */
int turns_take(struct turns *turns, struct gdb *gdb, unsigned int *begun);

/* Stops the vCPU that runs, if one does. */
int turns_end(struct turns *turns, struct gdb *gdb);
