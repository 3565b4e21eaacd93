/*
 * Gets the runtime's memory from the guest, or adopts what is there, and puts its code in. Each of
 * these may wait. Call order: install_memory, install_code or install_rings, install_finish.
 */
#pragma once

#include "vmm/probe/runtime/runtime.h"

enum install_stage {
	INSTALL_CLAIMING,
	INSTALL_FREEING_SPARE,
	INSTALL_SIZING_RINGS,
	INSTALL_CHECKING_ROOM,
	INSTALL_GETTING_DATA,
	INSTALL_GETTING_CODE,
	INSTALL_GETTING_TABLE,
	INSTALL_GETTING_RINGS,
	INSTALL_HAS_MEMORY,
};

/* Start with zeros and the wish. */
struct install {
	uint64_t wanted_ring_size; /* 0 for the default */
	enum install_stage stage;
	uint64_t new_rings; /* in bytes */
};

int install_memory(struct runtime *runtime, struct install *install);

/* Has an earlier vmm left code like ours? */
bool install_finds_code(const struct runtime *runtime);

/* `doorbell` is an EXO_DOORBELL_*. */
int install_code(struct runtime *runtime, int doorbell);

/* For code that is there already: clears the CPUs' blocks, and gives them our rings. */
int install_rings(struct runtime *runtime);
int install_finish(struct runtime *runtime);

/* Makes `veneer`, in the modules' area, lead to the entry stub that sites call. */
int install_veneer(struct runtime *runtime);
