/* A tool's programs at their points. For the main thread, with the runner's lock held. */
#pragma once

#include "vmm/bpf/runner.h"
#include "vmm/trace/engine.h"

enum placement_state {
	PLACEMENT_COMING,
	PLACEMENT_ON,
	PLACEMENT_GOING,
};

struct wish {
	struct loaded *loaded;
	struct point point;
	uint64_t cookie;
	uint32_t owner; /* the id of the object with which it ends */
	uint32_t event; /* and of the one that enables and disables it; or 0 */
	bool enabled;
};

struct placement {
	struct wish wish;
	struct runner *runner;
	enum placement_state state;
	struct observer observer;
	const struct tracer_info *tracer; /* NULL where the engine has no part in it */
	uint64_t due_at; /* of an interval */
};

struct placements {
	struct engine *engine;
	struct target *target;
	struct runner *runner;
	VECTOR(struct placement *) all;
	struct tracer_counters former; /* the sums of those that have ended */
	bool retired; /* their kernel has gone */
};

/*
 * The engine's functions that these call take no lock of their own, so no thread that waits for the
 * runner's can be waited for.
 */

/* Returns 0, or -1 with the error set. Holds the program. */
int placements_add(struct placements *placements, const struct wish *wish);

/* Waits until that object's program is in place. If it is refused, it is gone. */
int placements_await(struct placements *placements, uint32_t owner);

/* These take effect at once. An `owner` of 0 stands for all. */
void placements_end(struct placements *placements, uint32_t owner);
void placements_enable(struct placements *placements, uint32_t event, bool enabled);

bool placements_have(const struct placements *placements, uint32_t event);

/* Runs the intervals that are due, and frees what has ended. */
void placements_step(struct placements *placements);

/* When the next interval is due, on the host's clock; or 0. */
uint64_t placements_due_at(const struct placements *placements);

/* Outside any hit of the guest's: the program runs as its first idle task. False if it fails. */
bool placements_run(struct placements *placements, const struct loaded *loaded, uint32_t cpu,
		    const void *context, size_t size, uint64_t *result);
