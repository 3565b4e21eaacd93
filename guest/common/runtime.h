/* The runtime's slow paths, which are the same on every CPU. */
#pragma once

#include "guest/common/guest.h"

static inline struct exo_shared *shared(void)
{
	return (struct exo_shared *)exo_runtime.shared;
}

static inline uint64_t field(unsigned int which)
{
	return exo_runtime.fields[which];
}

/* 0 if there is no host, or only one that has stopped and was given up on. */
static inline uint64_t host_heartbeat(void)
{
	uint64_t heartbeat = READ(shared()->heartbeat);

	return heartbeat == READ(shared()->requests.abandoned_at) ? 0 : heartbeat;
}

/* Every wait for the host is a loop on host_is_there(), with one of these zeroed before it. */
struct patience {
	uint64_t heartbeat;
	uint64_t since;
};

bool host_is_there(struct patience *patience);

/* Makes a record of the call, in the ring or as a hypercall. Returns the next step. */
const struct exo_step *record_action(struct exo_live *live, const struct exo_step *step);

/* The CPU's counter and the guest's monotonic clock at one moment. */
void read_clock(uint64_t *counter, uint64_t *ns);

void announce_module(uint64_t module);
void announce_leaving(void);

/* In assembly: goes through an entry stub as a tracepoint would. */
void exo_probe(uint64_t ops);
