/*
 * --wait: the times in which a run has no guest. The target then holds machine_absent(), and the
 * engine keeps its tracers. Nothing here blocks for long, so the caller's loop goes on.
 */
#pragma once

#include "vmm/control/served.h"

/* A QEMU that is starting or dying can cause any error. One that lasts this long is real. */
#define WAITING_DOUBT_NS (3 * NS_PER_SECOND)

/* Start with the first three members set, and the target's machine absent. */
struct waiting {
	struct served *served;
	const struct machine_config *config;
	bool can_use_holder; /* so another vmm that has a socket is not waited for, at first */

	uint64_t since;
	uint64_t tried_at;
	uint64_t failing_since; /* with an error that does not say that the guest may come later */
	char reason[512]; /* for waiting, as last told; "" if there has been no need to wait */
};

/* Opens the absent machine, if another attempt is due. Fails only if waiting will not help. */
int waiting_reopen(struct waiting *waiting);

/* The same, and looks for the first kernel: call it until the target has one. */
int waiting_look_for_kernel(struct waiting *waiting);

/* Closes a machine that has ended. */
void waiting_let_go(struct waiting *waiting);
