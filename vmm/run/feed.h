/* Events on their way to the outputs and the socket. */
#pragma once

#include "vmm/control/server.h"
#include "vmm/run/ending.h"

enum feed_state {
	FEED_CLOSED, /* a run that fails now leaves its output files alone */
	FEED_ARMING, /* the first event that is no notice starts it */
	FEED_STARTED,
};

enum flight_state {
	FLIGHT_NONE,
	FLIGHT_RECORDING,
	FLIGHT_FROZEN, /* later calls would push out those that led to the trouble */
};

/* A notice that came before the start event, which has to be the first. */
struct early_notice {
	struct event event;
	char *kind;
	char *message;
};

struct feed {
	const struct served *served;
	struct server *server; /* may be NULL */
	enum feed_state state;
	enum flight_state flight;
	bool shows_notices; /* an output puts them where the user looks */
	VECTOR(const struct tracer_info *) armed; /* for the start event */
	VECTOR(struct early_notice) early_notices;
	size_t summaries;
};

void feed_send(struct feed *feed, const struct event *event);

/* Sends the start event and the notices that waited for it. */
void feed_start(struct feed *feed);
void feed_notice(struct feed *feed, const char *kind, const char *message);
void feed_freeze_flight(struct feed *feed, bool frozen);
void feed_end(struct feed *feed, const struct ending *ending);
void feed_free(struct feed *feed);
