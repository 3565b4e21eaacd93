/*
 * A debugger's single step. An emulated vCPU that is woken just as it starts one reports the step
 * without making it. The debugger would then show a breakpoint twice for one call.
 */
#pragma once

#include "vmm/machine/qemu/gdb.h"

struct step {
	unsigned long thread;
	struct buffer registers; /* before the step */
	unsigned int tries_left;
};

/* Both need the guest stopped, and change which thread the stub has chosen. */

/* Takes any packet that resumes the guest. */
void step_begin(struct step *step, struct gdb *stub, const char *resumption);

/* Whether the stub's report of a stop is to be dropped, and the packet sent again. */
bool step_was_skipped(struct step *step, struct gdb *stub);
