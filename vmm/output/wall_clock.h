/*
 * Turns the times of events into the guest's time of day. It follows the guest's clock as the
 * events happen, since a flight record is written long after, when that may have been set or be
 * gone.
 */
#pragma once

#include <time.h>

#include "vmm/linux/timekeeper.h"
#include "vmm/trace/event.h"

#define WALL_CLOCK_SETTINGS 64

/* Start zeroed. */
struct wall_clock {
	struct timekeeper timekeeper; /* its address is 0 until it is found */
	uint64_t next_look; /* the time of events from which the guest is read again */
	bool is_retired; /* its kernel has gone, and it serves only what is still to be written */
	size_t count; /* of all settings seen; the newest are kept */
	struct clock_setting {
		uint64_t since;
		int64_t offset;
	} settings[WALL_CLOCK_SETTINGS];
};

/* Must see each event before it is written. */
void wall_clock_follow(struct wall_clock *clock, const struct event *event);

/* The date and time in UTC, and the microseconds. False if the guest's clock is not known. */
bool wall_clock_at(const struct wall_clock *clock, uint64_t ts, struct tm *out,
		   unsigned int *microseconds);
