/* Calls that made no record: the guest counts them for each site and CPU. */
#pragma once

#include "vmm/probe/overhead.h"

/* What has been counted since the last look. */
struct tally {
	struct site *site;
	unsigned int cpu;
	struct exo_counters gained;
};

struct counters {
	struct exo_counters **seen; /* per chunk and CPU */
	size_t seen_count;
	VECTOR(struct tally) tallies; /* by rising CPU; the reader empties it */
	uint64_t read_at;
};

/* Takes note of what was counted for an earlier vmm, which is credited to nobody. */
int counters_start(struct counters *counters, const struct setup *setup);
void counters_free(struct counters *counters);

/* Adds to `tallies`, and charges their cost. */
void counters_read(struct counters *counters, struct setup *setup, struct overhead *overhead);
