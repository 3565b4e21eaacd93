/*
 * Merges what the CPUs have recorded into one stream in time order. Each CPU has two sources: its
 * ring in guest memory, and a queue in the host for the hypercalls that it has made.
 */
#pragma once

#include "vmm/probe/runtime/runtime.h"
#include "vmm/trace/verdict.h"

struct rings {
	struct runtime *runtime;
	struct ring *all;
	struct ring **active;
	bool has_losses; /* a CPU has counted one; the caller clears it */

	/* `verdicts` is NULL for a record from a ring. False means that the record is nonsense. */
	bool (*take)(void *context, unsigned int cpu, const struct exo_record *record,
		     const struct verdicts *verdicts);
	void (*damaged)(void *context, unsigned int cpu);
	void *context;
};

enum rings_state {
	RINGS_EMPTY,
	RINGS_CAUGHT_UP,
	RINGS_HELD, /* a CPU is writing a record that may come before the others' */
	RINGS_BEHIND,
};

int rings_open(struct rings *rings, struct runtime *runtime);
void rings_close(struct rings *rings);

/* Hands over a bounded number of records. */
enum rings_state rings_drain(struct rings *rings);

/* Hands over all that have been written so far. */
void rings_flush(struct rings *rings);

/* For doorbell threads. A queue has room for one more as long as it is not full. */
bool rings_queue_is_full(const struct rings *rings, unsigned int cpu);
bool rings_enqueue(struct rings *rings, unsigned int cpu, const struct exo_record *record,
		   const struct verdicts *verdicts);
