/* The tracers' side of a kernel's life: its gate, its end, and its successors. */
#pragma once

#include "vmm/trace/change.h"

enum life_phase {
	LIFE_UNBORN, /* there has been no kernel yet */
	LIFE_TO_FIRST_GATE,
	LIFE_RUNNING, /* or over, if the target has left the kernel */
	LIFE_RESTARTING, /* the guest waits for us to let go */
	LIFE_SEARCHING,
	LIFE_TO_GATE,
	LIFE_REBINDING, /* the tracers wait for the new kernel to have its sites */
	LIFE_REARMING,
};

struct life {
	struct target *target;
	struct change *change;
	struct probes_options options;
	enum life_phase phase;
	bool unreadable_told; /* in this search */
};

/* Takes on the target's first kernel, and runs a launched guest to its gate. May wait. */
int life_begin(struct life *life);

/* Does the kernel still run? Lets go of one that does not. */
bool life_check(struct life *life, struct machine_status *status);

/* Once the kernel has been let go: finds the next one, and arms the tracers there. May wait. */
int life_follow(struct life *life, const struct machine_status *status);

/* Opens the gate, if it has been released and the tracers are armed. */
int life_pass_gate(struct life *life);

/* Sends EVENT_RETIRE if there is a kernel, and forgets it. */
void life_retire(struct life *life, enum presence presence);
void life_end(struct life *life);
