/* Calls inside the kernel that we turn to our entry stubs, where it has no ftrace site for us. */
#pragma once

#include "proto/abi.h"
#include "vmm/probe/runtime/pause.h"

#define DETOUR(kind) (1U << (kind))

struct detour {
	gva_t address; /* 0 until it has been looked for */
	gva_t target;
	uint8_t original[8];
};

struct detours {
	struct detour all[EXO_DETOUR_COUNT];
	unsigned int planted; /* DETOUR() bits */
};

/* Finds the call that this kind of detour turns. Writes nothing. */
int detour_find(struct runtime *runtime, enum exo_detour_kind kind);

/* Counts as planted the detours that an earlier vmm has left without an entry in the journal. */
void detours_adopt_strays(struct runtime *runtime);

/* Makes exactly these detours stand, in a pause of its own. May wait. */
int detours_change(struct runtime *runtime, unsigned int wanted);

/* The same in the caller's pause, whose batch it commits. */
int detours_set(struct runtime *runtime, struct pause *pause, unsigned int wanted);

/* Its two halves, for a batch with writes between them that need the detours to stand. */
int detours_plant(struct runtime *runtime, struct pause *pause, unsigned int wanted);
int detours_lift_and_commit(struct runtime *runtime, struct pause *pause, unsigned int wanted);
