/*
 * Code of ours that sees each hit of some sites while the vCPU waits. Its tracer sends no events
 * and is not among those that users list or detach.
 */
#pragma once

#include "proto/abi.h"
#include "vmm/probe/call.h"

struct observation {
	const struct kernel *kernel;
	const struct call *call; /* with its time and task; a return has its entry's words */
	gva_t callsite; /* of a function; else 0 */
	gva_t fp, sp; /* as the caller will see them after the return */
	struct exo_answer *answer;
};

struct observer {
	/* On any thread, with the target's lock held to read. */
	void (*see)(struct observer *observer, const struct observation *observation);
	gva_t only; /* of the sites that its pattern matches, the one with this address; or 0 */
	bool of_returns; /* and not of entries */
	bool takes_stack; /* of a sample */
	bool changes_calls;
};
