/* Gives each hit to its site's tracers, and pairs returns with their entries. */
#pragma once

#include "vmm/probe/hits.h"
#include "vmm/trace/deliver.h"
#include "vmm/trace/frames.h"

struct calls {
	struct delivery *delivery;
	struct frames frames;
	struct buffer verdicts; /* on the last call that came with copies */
	struct event plain_event; /* used again and again, so that it need not be cleared */
};

/* Takes all hits between rings_begin() and rings_end(). */
void calls_take_all(struct calls *calls, struct hits *hits);

/* Drops a tracer's open calls. Those whose return it wants stay counted as in flight. */
void calls_forget(struct calls *calls, const struct tracer *tracer);
