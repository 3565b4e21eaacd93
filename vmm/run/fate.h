/* What the machine does that may end a run: power-off, reboot, migration. */
#pragma once

#include "vmm/run/vigil.h"
#include "vmm/run/waiting.h"

/* Acts on the machine's state. Returns whether the run is ending. */
bool fate_check(struct vigil *vigil, struct waiting *waiting);

/* Ends the run for a reboot that is not to be followed. */
void fate_rebooted(struct vigil *vigil);
