/* What the guest waits for: its own ftrace updates, new modules, and its end. */
#pragma once

#include "vmm/probe/pulse.h"

/* In the order of their urgency. */
enum request {
	REQUEST_NONE,
	REQUEST_MODULES, /* they wait before their init, for their sites to be turned on */
	REQUEST_EPOCH, /* it has given up on us in an update, and restored its sites by itself */
	/* The last moments in which its memory is sure: */
	REQUEST_POWER_OFF,
	REQUEST_RESTART,
};

struct requests {
	struct pulse *pulse;
	struct pause pause;
	uint32_t epoch; /* the last one that has been dealt with */
	struct exo_requests seen;
	uint64_t noted_modules[EXO_MODULE_SLOTS];
	uint64_t retry_at; /* of an update for which the guest could not be paused at all */
};

/* Whatever an earlier vmm was asked is void. */
int requests_start(struct requests *requests, struct pulse *pulse, bool wait_when_full);
void requests_free(struct requests *requests);

/* Beats, serves an update of the guest's ftrace, and says what else there is. May wait. */
int requests_serve(struct requests *requests, enum request *out);

/* Each of these answers the last request of its kind. */
void requests_accept_epoch(struct requests *requests);
void requests_allow_power_off(struct requests *requests);
void requests_allow_restart(struct requests *requests);

/* Lets go the modules that were waiting when they were noted, and none that came since. */
void requests_note_modules(struct requests *requests);
void requests_admit_modules(struct requests *requests);
bool requests_hold_modules(const struct requests *requests);
