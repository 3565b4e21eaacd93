/* The gate: where a launched guest waits, before its first initcall, for its sites to be patched.
 */
#pragma once

#include "vmm/probe/probes.h"

/* May wait. A kernel that cannot be stopped there gets a notice, and runs on. */
int gate_reach(struct probes *probes);

/* From here on, commits turn the sites on. */
void gate_release(struct probes *probes);

/* Lets the guest go on. */
int gate_open(struct probes *probes);

/* Between two changes. */
int gate_let_time_pass(struct probes *probes, bool passes);
