/*
 * --max-overhead: the time that each vCPU loses to tracing. The guest measures its own waits for
 * the host. Counts and records never wait, and are too short for a clock: their cost is measured in
 * the guest once, and charged for each call.
 */
#pragma once

#include "vmm/probe/payloads.h"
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

/*
 * In records, as instructions compare: the way onto a rider and off it, and a record that is made
 * in C, as a rider's and those with a payload are. The guest times the gathering of a payload.
 */
#define OVERHEAD_OF_RIDE 4
#define OVERHEAD_OF_SLOW_RECORD 4
/* The kernel's two exceptions for a kprobe or a watchpoint, which our code cannot time. */
#define OVERHEAD_OF_TRAP 40

/* In records: the way to a site's first step. */
static inline uint64_t overhead_of_arrival(const struct site *site)
{
	if (function_is_trap(&site->function))
		return OVERHEAD_OF_TRAP;
	return site->carrier ? OVERHEAD_OF_RIDE : 0;
}

static inline uint64_t overhead_of_count(const struct overhead *overhead, const struct site *site)
{
	return overhead->count_cost + overhead_of_arrival(site) * overhead->record_cost;
}

static inline uint64_t overhead_of_record(const struct overhead *overhead, const struct site *site)
{
	bool is_slow = site->carrier || site_has_payload(site);

	return overhead->record_cost *
	       ((is_slow ? OVERHEAD_OF_SLOW_RECORD : 1) + site->wraps + overhead_of_arrival(site));
}

static inline void overhead_charge_record(struct overhead *overhead, struct site *site,
					  unsigned int cpu)
{
	if (overhead->cpus)
		overhead_charge(overhead, site, cpu, overhead_of_record(overhead, site));
}

/* Is it time to read the counters, and then to call overhead_limit()? */
bool overhead_is_due(const struct overhead *overhead);

/* Mutes sites, and unmutes those whose time has come. Returns whether it has marked any. */
bool overhead_limit(struct overhead *overhead, struct setup *setup);
