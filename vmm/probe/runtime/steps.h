/* The guest's steps. Equal steps are one step, and none ever changes. */
#pragma once

#include "vmm/base/map.h"
#include "vmm/probe/runtime/runtime.h"

struct steps {
	struct runtime *runtime;
	struct map addresses; /* a struct exo_step, to where the guest has it */
	size_t count;
	bool failed; /* set when steps_get() returns 0; the caller clears it */
};

/* Takes over those of an earlier vmm, under which tasks may still be asleep. */
int steps_open(struct steps *steps, struct runtime *runtime);
void steps_close(struct steps *steps);

/* The address of such a step; `step.code` is an EXO_CODE_*. 0 when there is no room for it. */
gva_t steps_get(struct steps *steps, struct exo_step step);

/* Are so many in use that the rest should be kept for the steps that no tracer can do without? */
bool steps_are_scarce(const struct steps *steps);
