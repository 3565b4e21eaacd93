/* Takes what the probes hand up, which is hits, counts and notices, to the tracers. */
#pragma once

#include "vmm/probe/probes.h"
#include "vmm/trace/calls.h"
#include "vmm/trace/roster.h"

struct intake {
	struct probes *probes;
	struct roster *roster;
	struct delivery delivery;
	struct calls calls;
	/* For the present kernel: */
	bool damage_told;
	bool read_to_the_end; /* it powers off or its memory is gone, and the tracers know all */
};

void intake_init(struct intake *intake, struct probes *probes, struct roster *roster,
		 struct event_sink sink);
void intake_free(struct intake *intake);

/* NULL for none. */
void intake_set_kernel(struct intake *intake, const struct kernel *kernel);

void intake_notices(struct intake *intake);

/* These do nothing unless the probes are ready. The first takes a bounded share. */
enum rings_state intake_drain(struct intake *intake);
void intake_counters(struct intake *intake);

/* All that the guest has recorded and counted so far. */
void intake_catch_up(struct intake *intake);

/* The same in two halves. The first only looks, and is for a pause. */
void intake_mark(struct intake *intake);
void intake_take_marked(struct intake *intake);

/* If so, what the guest had counted since our last look is missing, and the tracers are told. */
bool intake_memory_has_gone(struct intake *intake);

/* The guest's monotonic clock, about now. */
uint64_t intake_now(const struct intake *intake);
