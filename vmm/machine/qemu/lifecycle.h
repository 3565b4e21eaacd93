/* What QEMU's events say of a guest. */
#pragma once

#include "vmm/machine/qemu/monitor.h"

/* Whether we hear the events, which go to whichever client has a shared socket. */
enum hearing {
	HEARING_ALL,
	HEARING_NOTHING,
	HEARING_AGAIN, /* but we do not know what we have missed */
	HEARING_ASKED, /* for that */
};

struct lifecycle {
	enum hearing hearing;
	uint64_t heard_until; /* unless HEARING_ALL */
	uint64_t doubts; /* the times that the guest looked reset after we had heard nothing */
	uint64_t resets;
	uint64_t stops;
	uint64_t shutdown_time; /* 0 until the guest ends, and again after a reset */
	bool wants_reset; /* that end was a request for a reboot */
	bool ended_by_host;
	bool owner_stopped; /* someone other than us keeps the guest from running */
	bool migrating;
	bool saved; /* a migration or snapshot has been completed since we came */
	uint64_t last_migration; /* tells one completed migration from the next */
	bool devices_changed; /* perhaps; whoever looks at them clears it */
	bool migration_asked; /* an answer to query-migrate is on its way */

	/* Set by whoever stops the guest for us, to tell those STOP events from the owner's. */
	bool stopped_by_us;
	unsigned int own_stops_due;
	bool overridden; /* someone has resumed the guest during our stop */
};

/* A monitor's listener, with a lifecycle for its context. */
void lifecycle_listen(void *context, const char *event, json_object *data);

/* Asks how things stand. Fails with ERROR_BUSY while QEMU saves, loads or hands over the guest. */
int lifecycle_refresh(struct lifecycle *lifecycle, struct monitor *monitor);

/* Asks for what no event tells, or has not told us. The answers come as events. */
void lifecycle_poll(struct lifecycle *lifecycle, struct monitor *monitor);

/* The first look, which does not count a migration that is over. */
int lifecycle_learn_migration(struct lifecycle *lifecycle, struct monitor *monitor);
