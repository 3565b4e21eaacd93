/*
 * All that produces hits in one kernel, and all that we write into it. It knows what is needed of
 * each site, and nothing of tracers. For the main thread. Call order:
 *
 *	probes_open, probes_refresh, probes_check, commits (commit.h) and the rest, probes_close.
 */
#pragma once

#include "vmm/probe/counters.h"
#include "vmm/probe/hypercalls.h"
#include "vmm/probe/leftovers.h"
#include "vmm/probe/requests.h"
#include "vmm/probe/runtime/install.h"

struct probes_options {
	uint64_t ring_size; /* per CPU; 0 for the default */
	bool wait_when_full;
	bool has_deputy;
	unsigned int max_overhead; /* percent; 100 is off */
	struct hypercall_server server;
};

/* What is to be done next before any site can be turned on. */
enum probes_stage {
	PROBES_UNCHECKED,
	PROBES_CLEANING,
	PROBES_GETTING_MEMORY,
	PROBES_STARTING,
	PROBES_FINISHING,
	PROBES_STARTING_CLOCK,
	PROBES_OPENING_TABLES,
	PROBES_GETTING_SLOTS,
	PROBES_CALIBRATING,
	PROBES_READY,
};

/* All zero while there is no kernel. */
struct probes {
	struct probes_options options;
	enum probes_stage stage;
	struct setup setup;
	struct leftovers leftovers;
	struct install install;
	struct pulse pulse;
	struct requests requests;
	struct hits hits;
	struct hypercalls hypercalls;
	struct counters counters;
	struct overhead overhead;

	bool lags; /* the table has changes that wait for a commit */
	bool may_lack_modules; /* one could load without a word to us, since the table was read */
	bool left_in_order; /* the kernel has told us of its restart */
	size_t audited; /* the slot to look at next */
	uint64_t watched_at; /* the last look at a machine that would have told of a restart */
	uint64_t doubts; /* the machine's, that are settled */
	uint64_t longest_gap; /* the last one between two looks that was long */
};

/* For the target's present kernel. Writes nothing. */
void probes_open(struct probes *probes, struct target *target,
		 const struct probes_options *options);
void probes_close(struct probes *probes);

/* Reads the modules and their sites again, without a pause. */
int probes_refresh(struct probes *probes);

/* Refuses a kernel that cannot be traced. Writes nothing. */
int probes_check(struct probes *probes);

/* Removes what a dead vmm has left. May wait. `leftovers.restored` has the number of sites. */
int probes_clean_up(struct probes *probes);

/* Can there be hits, and may the guest be written to? */
static inline bool probes_are_ready(const struct probes *probes)
{
	return probes->stage == PROBES_READY && probes->setup.target->state == TARGET_RUNNING;
}

/* May the guest be waiting for us? Then probes_serve() must be called often. */
static inline bool probes_are_on(const struct probes *probes)
{
	return probes_are_ready(probes) &&
	       probes->setup.runtime.detours.planted & DETOUR(EXO_DETOUR_UPDATE);
}

/* Serves the guest's ftrace, does the periodic chores, and says what else it wants. May wait. */
int probes_serve(struct probes *probes, enum request *out);

/* True once, if a module may have slipped in between probes_refresh() and the first patch. */
bool probes_lack_modules(struct probes *probes);

/* Looks at every site for damage, as probes_serve() does a few at a time. */
void probes_audit(struct probes *probes);

/* Has the wanted sites patched anew by the next commit, since their text may be fresh. */
void probes_distrust(struct probes *probes, bool only_modules);

bool probes_counters_are_due(const struct probes *probes);

/* Adds to `counters.tallies`. */
void probes_read_counters(struct probes *probes);

/* Once all that was read has been taken: mutes and unmutes sites, if it is time. */
void probes_limit_overhead(struct probes *probes);

/* Call it before each use of a running kernel. Makes no pause, unless we have been away. */
bool probes_kernel_has_gone(struct probes *probes, const struct machine_status *status);

/* From here on nothing is written to this kernel. */
void probes_let_go(struct probes *probes);

/* At the end: fails if the guest will run on with patches of ours. */
int probes_check_restored(struct probes *probes);
