/* What every source builds on in one kernel: the table, our code and memory, a clock and slots. */
#pragma once

#include "vmm/probe/clock.h"
#include "vmm/probe/notices.h"
#include "vmm/probe/runtime/slots.h"
#include "vmm/probe/runtime/steps.h"
#include "vmm/probe/table.h"
#include "vmm/target/target.h"

/* Whether the kernel has got far enough to set traps. */
enum boot {
	BOOT_UNASKED,
	BOOT_AWAITED,
	BOOT_AWAITED_FROM_GATE,
	BOOT_PASSED,
};

struct setup {
	struct target *target;
	struct table table;
	struct runtime runtime;
	struct steps steps;
	struct slots slots;
	struct guest_clock clock;
	struct notices notices;

	size_t free_slot; /* no slot before this one is free */
	uint64_t nudges; /* so far: see pulse_nudge() */
	size_t hypercall_sites;
	bool calls_readers; /* some site may */
	enum boot boot;
	/* Where sites have literals: */
	gva_t ftrace_caller;
	gva_t past_direct_test;
	/* While the counter's rate is measured: */
	uint64_t first_counter;
	uint64_t first_sampled_at;
};

/* Opens the runtime, and refuses a kernel that cannot be traced. Writes nothing. */
int setup_check(struct setup *setup);
void setup_free(struct setup *setup);

/* These may wait. */
int setup_start_clock(struct setup *setup);
int setup_grow_slots(struct setup *setup);
int setup_assign_slot(struct setup *setup, struct site *site);

/* The number of slots that there will be when these sites have theirs. */
size_t setup_slots_needed(const struct setup *setup, const struct site_list *sites);

/* Refuses so many slots if the guest has no memory for them, before it gives any. May wait. */
int setup_check_room(struct setup *setup, size_t slots);
