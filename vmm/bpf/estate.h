/* All that the kernel would keep for a tool. Hold the runner's lock for any of it. */
#pragma once

#include "vmm/bpf/objects.h"
#include "vmm/bpf/placements.h"

/* A call that waits for a program to be in place. */
struct waiter {
	struct caller caller;
	uint32_t owner;
	bool gets_owner; /* as a new descriptor */
	bool may_be_absent; /* its point */
};

struct estate {
	struct runner runner;
	struct objects objects;
	struct placements placements;
	VECTOR(struct waiter) waiters;
	struct buffer refusals; /* that the user is yet to be told, each with a NUL */
	uint64_t signalled_at; /* when the tool was asked to end; 0 once it has been reminded */
};

/* Has the user told why, and returns -EOPNOTSUPP. */
int estate_refuse(struct estate *estate, const char *format, ...) PRINTF_LIKE(2, 3);

/* NULL once it has gone. */
static inline struct kernel *estate_kernel(const struct estate *estate)
{
	return estate->placements.retired ? NULL : estate->placements.target->kernel;
}

/* Places a program for the caller. Without an owner in the wish, a new link is its owner. */
int64_t estate_attach(struct estate *estate, struct caller *caller, struct wish wish);

/* Answers the calls whose wait is over. */
void estate_wake(struct estate *estate);

/* Before each call: a program must have stopped by then, as it would by the end of close(). */
void estate_take_hang_ups(struct estate *estate);

/* Once every placement has gone. */
void estate_free(struct estate *estate);
