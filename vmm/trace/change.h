/*
 * Changes the tracers and the guest together, one change at a time. A change lets in the first
 * tracer of the queue, lets out those that are leaving, and catches up with what the probes lag by.
 * The switch is made in one pause, so the tracers that stay lose nothing.
 */
#pragma once

#include "vmm/base/error.h"
#include "vmm/probe/commit.h"
#include "vmm/trace/intake.h"

enum change_stage {
	CHANGE_NONE,
	CHANGE_PROVIDING,
	CHANGE_PATCHING,
	CHANGE_TIDYING,
};

struct change {
	struct intake *intake;
	enum change_stage stage;
	struct commit commit;
	struct tracer *entering;
	bool provided; /* all of it: the guest was not held meanwhile */
	uint64_t quiet_until; /* a new tracer's events wait for the end of its attach */
	uint64_t ended_at; /* the last one */
	uint64_t retry_at; /* of what a hung guest could not take; else 0 */
	struct saved_error failure; /* of the last change, if it has failed */
};

/* Which changes may begin. */
enum change_scope {
	CHANGE_ONLY_LEAVING,
	CHANGE_ONLY_ASKED, /* tracers that come or go */
	CHANGE_ANY,
};

/*
 * Begins a change if there is a reason, and takes it on. Returns a wait while it lasts. It fails
 * only for a change that no tracer has asked for, and not because the guest is hung.
 */
int change_advance(struct change *change, enum change_scope scope);

/* Begins one for what the probes lag by, whether or not the guest seems able to take it. */
void change_begin(struct change *change);

/* Refuses, by the present error, the tracers whose attach has not succeeded yet. */
void change_refuse_all(struct change *change);

static inline bool change_is_quiet(const struct change *change)
{
	return change->quiet_until && now_ns() < change->quiet_until;
}
