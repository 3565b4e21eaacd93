/*
 * Where stopped or interrupted code will go on. A call made of two instructions must not change
 * while anything is between them.
 */
#pragma once

#include "vmm/base/util.h"
#include "vmm/linux/kernel.h"

/* Start with zeros, and keep it across the attempts at one change. */
struct hazards {
	VECTOR(gva_t) addresses;
	gva_t *firmware; /* per vCPU: where in the firmware it was at the last look */
	bool current; /* clear this after each pause */
	bool blind; /* a vCPU holds such an address in a register that we cannot see */
};

/* With the machine paused: could anything go on at `address`? True when in doubt. */
bool hazards_include(struct hazards *hazards, const struct kernel *kernel, gva_t address);
void hazards_free(struct hazards *hazards);
