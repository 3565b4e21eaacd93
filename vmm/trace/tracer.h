/* A tracer, and how it is bound to the sites that it matches. */
#pragma once

#include "vmm/expr/expr.h"
#include "vmm/probe/table.h"
#include "vmm/trace/event.h"
#include "vmm/trace/handler.h"
#include "vmm/trace/retries.h"

#define TRACER_MAX_VALUES 66 /* 64 keys, the stack and a histogram's sample */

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

struct tracer_pattern {
	const char *text; /* in the spec */
	enum pattern_role role;
	bool matched; /* at some time */
	bool reported; /* as unmatched */
};

struct tracer {
	struct tracer_info info;
	VECTOR(struct tracer_pattern) patterns; /* of --trace, --graph and --exclude */
	struct expr *condition;
	struct expr *override;
	/* What --show names; or the keys of its table, and then a histogram's sample. */
	VECTOR(struct expr *) values;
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
struct tracer *tracer_create(const struct spec *spec, unsigned int id, bool allow_writes);

/* Frees all but its `info`. */
void tracer_retire(struct tracer *tracer);
void tracer_destroy(struct tracer *tracer);

/* bind.c */

struct bind_options {
	bool strict; /* a pattern that matches nothing is an error */
	bool only_fresh; /* the sites that have just appeared; otherwise the others */
	void (*notice)(void *context, const char *kind, const char *message);
	void *context;
};

/* Fills `pending`, which must enter or leave the table before another tracer is bound. */
int tracer_bind(struct tracer *tracer, struct table *table, const struct bind_options *options);
void tracer_enter_table(struct tracer *tracer, struct table *table);
void tracer_leave_table(struct tracer *tracer, struct table *table);
void tracer_leave_fresh_sites(struct tracer *tracer, struct table *table);

/* redirect.c */

/* Finds --redirect's function. */
int redirect_resolve(struct tracer *tracer, struct table *table);
int redirect_check(const struct tracer *tracer, struct table *table, const struct site *site);

static inline bool tracer_grows_trees(const struct tracer *tracer)
{
	return tracer->info.spec.graph.count;
}

/* A redirection of every call needs no word from the host. */
static inline bool tracer_redirects_all(const struct tracer *tracer)
{
	return tracer->redirect && !tracer->condition && !tracer->info.spec.limit;
}
