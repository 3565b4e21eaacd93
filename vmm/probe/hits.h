/* Records from the rings, checked and decoded: what the sources hand up. */
#pragma once

#include "vmm/probe/overhead.h"
#include "vmm/probe/payloads.h"
#include "vmm/probe/rings.h"

enum hit_kind {
	HIT_ENTRY,
	HIT_RETURN, /* of a wrapped entry; `call` has only `cpu`, `pid` and `sp` */
	HIT_WHOLE, /* the guest has kept the call to itself until its outcome passed a test */
};

/* Valid until the next one is taken. */
struct hit {
	enum hit_kind kind;
	struct site *site; /* NULL for the return of a site that we do not know */
	const struct attachment *attachment; /* NULL unless the vCPU has waited for an answer */
	const struct exo_record *record;
	gva_t stack; /* the same for all calls on one kernel stack; odd for an interrupt stack */
	uint64_t entered; /* the CPU's counter at the entry; not for a return */
	bool wrapped; /* an entry whose return will come */
	bool has_copies; /* an entry that has made them in place of a hypercall */
	struct call call;
};

struct hits {
	struct setup *setup;
	struct overhead *overhead;
	const gva_t *interrupt_stacks;
	struct context_masks masks;
	struct rings rings;
	struct payloads payloads;
	struct copies copies; /* of the last hit */
	uint64_t latest_counter;
};

/* Between rings_begin() and rings_end(): the next one in time order, or false. */
bool hits_next(struct hits *hits, struct hit *out);

/* Makes the entry that a return belongs to into that return. */
void hits_complete(struct hits *hits, const struct hit *hit, struct call *call, uint64_t entered);

/* For any thread that holds the target's lock. It leaves out `ts`. NULL for an unknown site. */
struct site *hits_decode(const struct hits *hits, unsigned int cpu, const struct exo_record *record,
			 struct call *out);
