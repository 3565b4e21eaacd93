/* What the guest has to be told again and again, and what its stops mean for that. */
#pragma once

#include "vmm/probe/heartbeat.h"
#include "vmm/probe/setup.h"

enum rest {
	REST_NONE,
	REST_DUE, /* the guest is stopped, and may have records left */
	REST_ON, /* it gets no writes */
};

struct pulse {
	struct setup *setup;
	gva_t *interrupt_stacks; /* per CPU */
	struct heartbeat heartbeat;
	uint64_t nudged_at;
	uint64_t stops; /* the machine's count, as last seen */
	enum rest rest;
	bool has_told; /* of the stacks that there were at the start */
};

int pulse_start(struct pulse *pulse, struct setup *setup);
void pulse_free(struct pulse *pulse);

/* Has each CPU stir and sample its clock at its next record, and tells it its interrupt stack. */
void pulse_nudge(struct pulse *pulse);

/* While the guest stands, in one of our pauses. */
void pulse_note_pause(struct pulse *pulse);

/*
 * A stopped guest can be reverted to a snapshot without any sign. So once it has had a last
 * heartbeat and its rings are empty, nothing is written until it runs and is known to be the same.
 */
void pulse_follow_stops(struct pulse *pulse, const struct machine_status *status);
void pulse_rest(struct pulse *pulse);
