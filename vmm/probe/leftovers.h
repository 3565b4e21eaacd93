/* Takes out what an earlier vmm left patched, by its journal. Its memory is used again. */
#pragma once

#include "vmm/probe/setup.h"

enum leftovers_stage {
	LEFTOVERS_UNSEEN,
	LEFTOVERS_LIFTING,
	LEFTOVERS_WITHDRAWING,
	LEFTOVERS_GONE,
};

/* Start with zeros. */
struct leftovers {
	enum leftovers_stage stage;
	struct region shared;
	struct slots slots;
	size_t next_slot;
	size_t restored; /* sites */
};

/* May wait. */
int leftovers_remove(struct leftovers *leftovers, struct setup *setup);
void leftovers_free(struct leftovers *leftovers);

/* Once the slots are open: gives each site the slot that it had, since tasks may sleep under it. */
int leftovers_adopt_slots(struct setup *setup);
