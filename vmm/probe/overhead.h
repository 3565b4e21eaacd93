/*
 * --max-overhead: the time that each vCPU loses to tracing. The guest measures its own waits for
 * the host. Counts and records never wait, and are too short for a clock: their cost is measured in
 * the guest once, and charged for each call.
 */
#pragma once

#include "vmm/probe/setup.h"

struct cpu_load {
	uint64_t spent; /* picoseconds in the present window */
	uint64_t debt; /* what it has lost beyond its share, and not made up for since */
	uint64_t in_debt_since;
};

struct overhead {
	unsigned int limit; /* in percent; 100 is off */
	struct cpu_load *cpus; /* NULL while the limit is off */
	unsigned int cpu_count;
	uint64_t count_cost; /* picoseconds per call */
	uint64_t record_cost;
	uint64_t window_at;
	uint64_t unmuted_at;
	struct site_list charged; /* in the present window */
	struct site_list muted;
};

/* Measures the costs, if there is a limit. May wait. */
int overhead_start(struct overhead *overhead, struct setup *setup);
void overhead_free(struct overhead *overhead);

void overhead_charge(struct overhead *overhead, struct site *site, unsigned int cpu, uint64_t ps);

static inline void overhead_charge_record(struct overhead *overhead, struct site *site,
					  unsigned int cpu)
{
	if (overhead->cpus)
		overhead_charge(overhead, site, cpu, overhead->record_cost * (site->wraps ? 2 : 1));
}

/* Is it time to read the counters, and then to call overhead_limit()? */
bool overhead_is_due(const struct overhead *overhead);

/* Mutes sites, and unmutes those whose time has come. Returns whether it has marked any. */
bool overhead_limit(struct overhead *overhead, struct setup *setup);
