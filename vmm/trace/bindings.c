#include "vmm/trace/bindings.h"

#include <string.h>

#include "vmm/base/error.h"
#include "vmm/trace/tracer.h"

void binding_free(struct binding *binding)
{
	expr_program_free(binding->condition);
	for (size_t i = 0; binding->values && i < binding->tracer->values.count; i++)
		expr_program_free(binding->values[i]);
	free((void *)binding->values);
	binding->condition = NULL;
	binding->values = NULL;
}

static struct binding_list *list_of(struct bindings *bindings, const struct site *site)
{
	return &bindings->by_site.items[site->function.index];
}

int bindings_reserve(struct bindings *bindings, struct tracer *tracer)
{
	for (size_t i = 0; i < tracer->pending.count; i++) {
		const struct site *site = tracer->pending.items[i].site;
		size_t sites = MAX(bindings->by_site.count, site->function.index + 1);

		if (vector_reserve(&bindings->by_site, sites))
			return -1;
		bindings->by_site.count = sites;

		struct binding_list *list = list_of(bindings, site);

		if (list->capacity > list->count)
			continue;

		/* Most sites have one tracer, and there may be very many sites. */
		struct binding *items = reallocarray(list->items, list->count + 1, sizeof(*items));

		if (!items)
			return error_set("out of memory");
		list->items = items;
		list->capacity = list->count + 1;
	}
	return vector_reserve(&tracer->sites, tracer->sites.count + tracer->pending.count);
}

static void add_condition(struct filter *filter, const struct expr_program *program, bool at_return)
{
	struct check checks[FILTER_MOST_CHECKS];
	bool may_reject = program && !filter->passes_all;

	filter_add(filter, checks,
		   may_reject ? expr_checks(program, at_return, checks, ARRAY_SIZE(checks)) : 0);
}

static void add_observer(struct needs *needs, const struct observer *observer)
{
	needs->changes_calls |= observer->changes_calls;
	needs->all_returns |= observer->of_returns;
	if (observer->of_returns)
		return;
	needs->records = needs->hypercall = needs->takes_no_copies = true;
	needs->entry.passes_all = true;
	needs->stack |= observer->takes_stack;
}

static bool add_fetches(struct fetches *fetches, const struct binding *binding)
{
	bool fits = binding->only_reads && expr_fetches(binding->condition, fetches);

	for (size_t i = 0; fits && i < binding->tracer->values.count; i++)
		fits = expr_fetches(binding->values[i], fetches);
	return fits;
}

static void add_needs(struct needs *needs, const struct binding *binding)
{
	const struct tracer *tracer = binding->tracer;
	bool forced = tracer->info.spec.via == SPEC_VIA_HYPERCALL;
	bool grows_tree = binding->root && tracer_grows_trees(tracer);

	needs->wanted = true;
	needs->changes_calls |= tracer->override || tracer->redirect;
	if (binding->root && tracer_redirects_all(tracer))
		needs->redirect = tracer->redirect;
	if (tracer->info.observer)
		add_observer(needs, tracer->info.observer);
	if (binding->silent)
		return;
	needs->counts |= binding->root;
	if (!binding->tests_outcome || binding->member || grows_tree)
		needs->exit.passes_all = true;
	if (binding->counted)
		return;
	needs->records = true;
	needs->stack |= binding->takes_stack;
	needs->hypercall |= forced || binding->waits_at_entry;
	needs->takes_no_copies |=
		forced || (binding->waits_at_entry && !add_fetches(&needs->fetches, binding));
	needs->returns |= binding->returns;
	needs->return_hypercall |= binding->returns && (forced || binding->waits_at_return);
	needs->retries |= binding->may_retry;
	needs->tree_root |= grows_tree;
	needs->tree_member |= binding->member || grows_tree;
	if (binding->root) {
		add_condition(&needs->entry, binding->condition, false);
		add_condition(&needs->exit, binding->condition, true);
	}
}

static struct needs needs_of(const struct binding_list *list)
{
	struct needs needs = { 0 };

	for_each_binding(binding, list)
		if (!binding->renounced)
			add_needs(&needs, binding);
	return needs;
}

void bindings_announce(struct bindings *bindings, struct table *table, struct tracer *tracer)
{
	for (size_t i = 0; i < tracer->pending.count; i++) {
		struct pending_binding *pending = &tracer->pending.items[i];
		struct site *site = pending->site;
		struct needs needs = needs_of(list_of(bindings, site));

		if (site->state == SITE_ON && !site->wraps)
			pending->binding.settling = UINT64_MAX;
		add_needs(&needs, &pending->binding);
		site->muted = false;
		table_set_needs(table, site, needs);
	}
}

void bindings_enter(struct bindings *bindings, struct tracer *tracer)
{
	for (size_t i = 0; i < tracer->pending.count; i++) {
		const struct pending_binding *pending = &tracer->pending.items[i];
		struct binding_list *list = list_of(bindings, pending->site);

		list->items[list->count++] = pending->binding;
		tracer->sites.items[tracer->sites.count++] = pending->site;
	}
	free(tracer->pending.items);
	tracer->pending = (typeof(tracer->pending)){ 0 };
}

void bindings_renounce(struct bindings *bindings, struct table *table, const struct tracer *tracer,
		       bool only_fresh)
{
	for_each_site(site, &tracer->sites) {
		if (only_fresh && !site->fresh)
			continue;
		bindings_find(bindings, site, tracer)->renounced = true;
		table_set_needs(table, site, needs_of(list_of(bindings, site)));
	}
}

void bindings_leave(struct bindings *bindings, struct tracer *tracer)
{
	size_t kept = 0;

	while (tracer->pending.count)
		binding_free(&tracer->pending.items[--tracer->pending.count].binding);
	for_each_site(site, &tracer->sites) {
		struct binding_list *list = list_of(bindings, site);
		struct binding *binding = bindings_find(bindings, site, tracer);

		if (!binding->renounced) {
			tracer->sites.items[kept++] = site;
			continue;
		}
		binding_free(binding);
		list->count--;
		memmove(binding, binding + 1,
			(list->items + list->count - binding) * sizeof(*binding));
	}
	tracer->sites.count = kept;
}

void bindings_free(struct bindings *bindings)
{
	for (size_t i = 0; i < bindings->by_site.count; i++)
		free(bindings->by_site.items[i].items);
	free(bindings->by_site.items);
	*bindings = (struct bindings){ 0 };
}
