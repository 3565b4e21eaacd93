/*
 * The pauses in which the guest's text changes. One attempt reads:
 *
 *	pause_begin(runtime, pause) ?: pause_end(runtime, pause, change(&pause->text))
 *
 * A change asks for another moment by failing with ERROR_BUSY.
 */
#pragma once

#include "vmm/base/progress.h"
#include "vmm/probe/runtime/hazards.h"
#include "vmm/probe/runtime/text.h"

struct runtime;

/* Start with zeros, and keep it across the attempts at one change. */
struct pause {
	struct text text;
	struct hazards hazards;
	unsigned int refusals;
	uint64_t first_refused_at;
	uint64_t next_at;
};

/* May wait. With 0, every vCPU stands, and the kernel is still the one that we know. */
int pause_begin(struct runtime *runtime, struct pause *pause);

/*
 * Lets the guest go on and returns `result`, with a wait in place of ERROR_BUSY. Fails with
 * ERROR_STUCK if the moment does not come.
 */
int pause_end(struct runtime *runtime, struct pause *pause, int result);
void pause_free(struct pause *pause);
