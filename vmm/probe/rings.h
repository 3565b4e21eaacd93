/*
 * Merges what the CPUs have recorded into one stream in time order. Each CPU has two streams: its
 * ring in guest memory, and a queue in the host for the hypercalls that it has made. Call order:
 *
 *	rings_begin, rings_next until it gives NULL, rings_end.
 */
#pragma once

#include "vmm/probe/setup.h"

/* What the answer to a hypercall has left for the main thread. */
struct attachment {
	const char *bytes;
	size_t size;
	bool no_return; /* the guest was told not to report this call's return */
};

enum rings_state {
	RINGS_EMPTY,
	RINGS_CAUGHT_UP,
	RINGS_HELD, /* a CPU is writing a record that may come before the others' */
	RINGS_BEHIND,
};

enum rings_share {
	RINGS_SOME, /* a bounded number, in an order that is sure */
	RINGS_ALL, /* all that has been written so far, and none that is written after the begin */
};

struct rings {
	struct setup *setup;
	struct ring *all;
	bool has_losses; /* a CPU has counted one; the caller clears it */

	/* From the begin to the end: */
	struct ring **active;
	size_t active_count;
	size_t budget;
	size_t slots; /* that a record may name */
	bool patient;
	enum rings_state state; /* RINGS_BEHIND while there may be more */

	/* Of the last record: */
	struct ring *current;
	unsigned int cpu;
	const struct attachment *attachment; /* NULL for one from a ring */
	struct attachment queued;
};

int rings_open(struct rings *rings, struct setup *setup);
void rings_close(struct rings *rings);

/* Only looks, so it is quick enough for a pause. */
void rings_begin(struct rings *rings, enum rings_share share);

/* Valid until the next call. Its kind, its size and its slot make sense. */
const struct exo_record *rings_next(struct rings *rings);
enum rings_state rings_end(struct rings *rings);

/* For doorbell threads. A queue has room for one more as long as it is not full. */
bool rings_queue_is_full(const struct rings *rings, unsigned int cpu);
bool rings_enqueue(struct rings *rings, unsigned int cpu, const struct exo_record *record,
		   const struct attachment *attachment);
