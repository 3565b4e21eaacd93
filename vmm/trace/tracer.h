/* A tracer, and how it is bound to the sites that it matches. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/expr/expr.h"
#include "vmm/trace/bindings.h"
#include "vmm/trace/event.h"
#include "vmm/trace/handler.h"
#include "vmm/trace/retries.h"

#define TRACER_MAX_ASKED 66 /* 64 keys, the stack and a histogram's sample */
#define TRACER_MAX_VALUES (TRACER_MAX_ASKED + SYSCALL_MAX_ARGUMENTS)

struct pending_binding {
	struct site *site;
	struct binding binding;
};

/* Calls that are counted as lost, and that no event has told of yet. */
struct lost_calls {
	const char *cause;
	unsigned int cpu;
	uint64_t calls;
};

enum pattern_role {
	PATTERN_ROOT,
	PATTERN_MEMBER,
	PATTERN_EXCLUDED,
};

enum pattern_state {
	PATTERN_UNMATCHED,
	PATTERN_MATCHED, /* at some time */
	PATTERN_REPORTED, /* as unmatched */
};

struct tracer_pattern {
	const char *text; /* in the spec */
	enum pattern_role role;
	enum pattern_state state;
};

/* In the order in which a tracer passes through them. */
enum tracer_state {
	TRACER_QUEUED,
	TRACER_BOUND, /* its bindings are pending, while the guest gets what they need */
	TRACER_ENTERED, /* it gets hits, and its attach has yet to end */
	TRACER_ATTACHED,
	TRACER_LEAVING,
	TRACER_LEFT, /* it gets no hits, and its detach has yet to end */
	TRACER_ENDED,
};

struct tracer {
	struct tracer_info info;
	enum tracer_state state;
	struct saved_error refusal; /* of its attach */
	bool may_write; /* its handler, to the guest */
	VECTOR(struct tracer_pattern) patterns; /* of --trace, --graph and --exclude */
	struct expr *condition;
	struct expr *override;
	/* What --show names; or the keys of its table, and then a histogram's sample. */
	VECTOR(struct expr *) values;
	/* Behind so many of them come NULLs, one for each string that a system call may have. */
	size_t asked;
	bool keyed_by_function; /* a count whose one key is not among `values` */
	bool lists;
	bool acts; /* on the guest, or by a handler: each match counts at once against the limit */
	struct aggregate *aggregate;
	struct handler *handler;
	struct retries *retries;
	gva_t redirect;
	uint64_t cookie; /* its bit in a frame's cookie, if it has work to do at returns */

	struct site_list sites;
	VECTOR(struct pending_binding) pending; /* bound, and not yet in the table */

	uint64_t matches;
	uint64_t reserved; /* matches that doorbell threads have acted on */
	uint64_t answered; /* calls that they have finished with, and that are not counted yet */
	uint64_t full_at; /* when it reached its limit, on the host's clock */
	uint64_t armed_at; /* the CPU counter's value before which no call is its own */
	uint64_t muted_since;
	uint64_t absent_since;
	uint64_t lost_returns; /* that are still counted as in flight */
	uint64_t undecided; /* calls in flight of which nothing has been sent */
	uint64_t unreported; /* lost calls on the CPU whose counters are being read */
	VECTOR(struct lost_calls) losses;
	bool warned;
};

/* Checks and parses what needs no kernel. */
struct tracer *tracer_create(const struct spec *spec, bool allow_writes);

/* Before it is bound. */
void tracer_set_observer(struct tracer *tracer, struct observer *observer);

/* Brings its `info` up to this moment. */
void tracer_settle_counters(struct tracer *tracer);

/* Frees all but its `info`, `state` and `refusal`. */
void tracer_retire(struct tracer *tracer);
void tracer_destroy(struct tracer *tracer);

static inline bool tracer_grows_trees(const struct tracer *tracer)
{
	return tracer->info.spec.graph.count;
}

/* A redirection of every call needs no word from the host. */
static inline bool tracer_redirects_all(const struct tracer *tracer)
{
	return tracer->redirect && !tracer->condition && !tracer->info.spec.limit;
}
