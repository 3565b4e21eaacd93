/* Which tracers are on which site, and what they need of it together. */
#pragma once

#include "vmm/expr/expr.h"
#include "vmm/probe/table.h"

struct tracer;

/* One tracer at one site. */
struct binding {
	struct tracer *tracer;
	struct expr_program *condition;
	struct expr_program **values; /* one per value of the tracer; NULL where it has no sense */
	uint64_t override;
	uint64_t settling; /* by CPU: a call that began before this binding may yet be recorded */
	bool root; /* it matches --trace */
	bool member; /* it matches --graph */
	bool plain; /* every call is listed, with its return if `returns`, and that is all */
	bool counted; /* the guest's counter serves it */
	bool only_handled; /* its handler sees every entry while the vCPU waits, and that is all */
	bool silent; /* an observer's, or a redirection that nobody watches: it takes no hits */
	bool returns;
	bool deferred; /* a call's fate is known only at its return */
	bool tests_outcome;
	bool takes_stack;
	bool waits_at_entry; /* it has work to do while the vCPU waits */
	bool waits_at_return;
	bool only_reads; /* that work is to evaluate its expressions at the entry */
	bool may_retry; /* at the return, to read user memory that was not there at the entry */
	bool renounced; /* it no longer counts towards the site's needs */
};

struct binding_list {
	struct binding *items;
	uint32_t count;
	uint32_t capacity;
};

/* Hypercall threads read these, so hold the target's lock to change them. */
struct bindings {
	VECTOR(struct binding_list) by_site; /* by function.index */
};

static inline const struct binding_list *bindings_at(const struct bindings *bindings,
						     const struct site *site)
{
	static const struct binding_list none;
	size_t index = site->function.index;

	return index < bindings->by_site.count ? &bindings->by_site.items[index] : &none;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name to declare
#define for_each_binding(binding, list)                                                \
	for (struct binding *binding = (list)->items,                                  \
			    *binding##_end = binding ? binding + (list)->count : NULL; \
	     binding != binding##_end; binding++)
// NOLINTEND(bugprone-macro-parentheses)

static inline struct binding *bindings_find(const struct bindings *bindings,
					    const struct site *site, const struct tracer *tracer)
{
	const struct binding_list *list = bindings_at(bindings, site);

	for_each_binding(binding, list)
		if (binding->tracer == tracer)
			return binding;
	return NULL;
}

void binding_free(struct binding *binding);

/* Makes room for the tracer's pending bindings, so that they can enter without fail. */
int bindings_reserve(struct bindings *bindings, struct tracer *tracer);

/*
 * A tracer comes and goes in two steps. The first changes its sites' needs, and the second who gets
 * their hits. In between, the hits that were recorded before the needs changed are delivered.
 */
void bindings_announce(struct bindings *bindings, struct table *table, struct tracer *tracer);
void bindings_enter(struct bindings *bindings, struct tracer *tracer);
void bindings_renounce(struct bindings *bindings, struct table *table, const struct tracer *tracer,
		       bool only_fresh);
void bindings_leave(struct bindings *bindings, struct tracer *tracer);

/* All tracers must have left. */
void bindings_free(struct bindings *bindings);
