/* Keeps a target on its guest's present kernel, from boot to boot, for a run that only reads. */
#pragma once

#include "vmm/linux/sampler.h"
#include "vmm/target/target.h"

/* Start with `target` set. */
struct follower {
	struct target *target;

	uint64_t look_at; /* when a look for a kernel is next due */
	uint64_t failing_since;
	uint64_t doubting_since; /* that the present kernel still runs; else 0 */
	uint64_t clock; /* the guest's at the last sample */
	uint64_t clock_moved_at;
};

/*
 * For a target without a kernel. Returns 0 once it has one that has started PID 1, PROGRESS_WAITING
 * before, and -1 if waiting will not help. It pauses only a launched guest.
 */
int follower_search(struct follower *follower);

/* Has the machine been reset? It is cheap. */
bool follower_sees_reset(const struct follower *follower);

/* Has another kernel taken over without a reset that we heard of? Call it with each sample. */
bool follower_sees_successor(struct follower *follower, const struct sample *sample);
