/*
 * Functions, by their ftrace callsites. No memory of earlier writes is trusted: each time the bytes
 * are read, and the journal says which of them are ours.
 */
#include <string.h>

#include "vmm/linux/symbols.h"
#include "vmm/probe/patch.h"
#include "vmm/probe/plan.h"
#include "vmm/probe/runtime/install.h"
#include "vmm/probe/source.h"

/* A stack may keep an old interrupt frame for as long as its CPU is idle. */
#define MOST_HAZARD_WAITS 200

/* Labels that only bound a section share their address with its first function. */
static bool is_boundary(const char *name)
{
	return strstr(name, "_text_start") || strstr(name, "_text_end") ||
	       !strcmp(name, "_stext") || !strcmp(name, "_sinittext");
}

static size_t mark_aliases(const struct table *table, const struct pattern *pattern, uint8_t *marks,
			   uint8_t bit)
{
	size_t count = 0, symbols = symbol_count(table->kernel);
	struct symbol symbol;

	if (pattern_is_literal(pattern)) {
		for (size_t i = 0; symbol_find(table->kernel, pattern->probe.name, i, &symbol); i++)
			if (pattern_in_module(pattern, symbol.module))
				count += source_mark(table_find(table, symbol.address), marks, bit);
		return count;
	}
	for (size_t i = 0; i < symbols; i++) {
		symbol_get(table->kernel, i, &symbol);
		if (pattern_in_module(pattern, symbol.module) &&
		    pattern_matches(pattern, symbol.name) && strchr("tTwW", symbol.type) &&
		    !is_boundary(symbol.name))
			count += source_mark(table_find(table, symbol.address), marks, bit);
	}
	return count;
}

static size_t match(const struct table *table, const struct pattern *pattern, uint8_t *marks,
		    uint8_t bit)
{
	if (pattern->probe.kind != PROBE_FUNCTION && pattern->probe.kind != PROBE_EITHER)
		return 0;

	size_t count = mark_aliases(table, pattern, marks, bit);

	if (count && pattern_is_literal(pattern))
		return count;
	for_each_site(site, &table->functions)
		if (pattern_matches_clone(pattern, site->function.name) &&
		    pattern_in_module(pattern, site->function.module))
			count += source_mark(site, marks, bit);
	return count;
}

/* On arm64, a module may lie further from the kernel's text than a branch reaches. */
static bool lacks_veneer(const struct runtime *runtime, const struct site *site)
{
	const struct arch_callsites *callsites = runtime->machine->arch->callsites;
	uint8_t bytes[CALLSITE_MAX_SIZE];

	return site->function.module && callsites->veneer && !runtime->veneer &&
	       !callsites->encode(&site->callsite, BRANCH_CALL, runtime_site_stub(runtime), bytes);
}

static int provide(struct setup *setup, struct site *site)
{
	return lacks_veneer(&setup->runtime, site) ? install_veneer(&setup->runtime) : 0;
}

static bool is_hazardous(struct patching *patching, struct site *site)
{
	if (!site->callsite.is_pair ||
	    !hazards_include(&patching->pause->hazards, patching->setup->runtime.kernel,
			     site->callsite.address + 4))
		return false;
	patching->blocked = site->dirty = true;
	return true;
}

static int lift(struct patching *patching, struct site *site, const struct patch_view *view,
		enum site_state state)
{
	if (patch_lift_is_hazardous(&site->callsite, view) && is_hazardous(patching, site))
		return 0;
	site->state = state;
	if (!patch_is_there(view))
		return 0;
	return patch_lift(&patching->pause->text, &site->callsite, view) ?:
		       vector_push(&patching->lifted, site);
}

static int yield(struct patching *patching, struct site *site, const struct patch_view *view,
		 const char *reason)
{
	if (site->state != SITE_YIELDED && !patching->yielded++) {
		patching->first_yielded = site;
		patching->reason = reason;
	}
	return lift(patching, site, view, SITE_YIELDED);
}

/* Where a call goes on when our steps are done, so that the guest's own tracer sees it too. */
static bool find_chain(const struct patching *patching, struct site *site,
		       const struct patch_view *view)
{
	const struct setup *setup = patching->setup;
	const struct runtime *runtime = &setup->runtime;
	struct exo_ops *ops = &site->ops;

	ops->chain = ops->chain_jump = 0;
	ops->guest_ops = view->guest_ops;
	if (view->branch == BRANCH_NONE)
		return true;
	if (view->branch == BRANCH_UNKNOWN ||
	    (runtime->veneer && view->target == runtime->veneer) ||
	    view->target - runtime->resident < runtime->code.resident.size)
		return false;
	if (!site->callsite.literal) {
		*(view->branch == BRANCH_CALL ? &ops->chain : &ops->chain_jump) = view->target;
		return true;
	}
	/* ftrace_caller would find our ops in the literal, and come straight back. */
	if (runtime->direct_call &&
	    kernel_read(runtime->kernel, view->guest_ops + runtime->direct_call, &ops->chain,
			sizeof(gva_t)))
		return false;
	ops->chain = ops->chain ?: setup->past_direct_test;
	return ops->chain != runtime_site_stub(runtime);
}

static bool encode(const struct setup *setup, struct site *site, gva_t direct, uint8_t *bytes)
{
	const struct runtime *runtime = &setup->runtime;
	const struct arch_callsites *callsites = runtime->machine->arch->callsites;
	const struct callsite *callsite = &site->callsite;

	if (direct && callsites->encode(callsite, BRANCH_JUMP, direct, bytes)) {
		site->path = PATH_DIRECT;
		return true;
	}
	if (callsite->only_reaches_ftrace)
		return callsites->encode(callsite, BRANCH_CALL, setup->ftrace_caller, bytes);
	return callsites->encode(callsite, BRANCH_CALL,
				 runtime_past_pad(runtime, runtime_site_stub(runtime)), bytes) ||
	       (runtime->veneer &&
		callsites->encode(callsite, BRANCH_CALL, runtime->veneer, bytes));
}

static int plant(struct patching *patching, struct site *site, const struct patch_view *view,
		 gva_t direct)
{
	const struct callsite *callsite = &site->callsite;
	const struct slots *slots = &patching->setup->slots;
	gva_t address = slot_address(slots, site->slot);
	uint8_t bytes[CALLSITE_MAX_SIZE];

	if (!find_chain(patching, site, view))
		return yield(patching, site, view, "something else has changed the code there");
	if (!encode(patching->setup, site, direct, bytes))
		return yield(patching, site, view, "our code is out of a branch's reach");
	if (view->text_is_ours && memcmp(bytes, site->ops.patched, callsite->size) != 0) {
		patching->again = site->dirty = true;
		return lift(patching, site, view, SITE_OFF);
	}
	if (!view->text_is_ours && site->hazard_waits++ == MOST_HAZARD_WAITS)
		return yield(patching, site, view,
			     "a CPU may be interrupted in the middle of the site");
	if (!view->text_is_ours && is_hazardous(patching, site))
		return 0;
	site->hazard_waits = 0;
	site->state = SITE_ON;
	site->ops.size = callsite->size;
	memcpy(site->ops.original, view->bytes + PATCH_BEFORE, callsite->size);
	memcpy(site->ops.patched, bytes, callsite->size);
	return patch_plant(&patching->pause->text, callsite, view, address, bytes);
}

/* A site whose text has gone, or is somewhere else now, starts a new journal. */
static int follow_move(struct patching *patching, struct site *site)
{
	gva_t ops = slot_address(&patching->setup->slots, site->slot);
	const struct callsite *callsite = &site->callsite;

	if (site->present && site->ops.address == callsite->address)
		return 0;
	if (site->ops.address)
		lookup_remove(&patching->lookup, site->ops.resume, ops);
	site->ops = (struct exo_ops){ 0 };
	site->state = SITE_OFF;
	if (!site->present)
		return 0;
	site->ops.address = callsite->address;
	site->ops.resume = callsite->address + callsite->size;
	site->ops.literal = callsite->literal;
	return lookup_enter(&patching->lookup, site->ops.resume, ops);
}

static int apply_own(struct patching *patching, struct site *site)
{
	struct patch_view view = { 0 };

	if (follow_move(patching, site) ||
	    (site->present && patch_look(&patching->pause->text, &site->callsite, &site->ops,
					 slot_address(&patching->setup->slots, site->slot), &view)))
		return -1;
	site->shared = view.branch == BRANCH_CALL || view.branch == BRANCH_JUMP;

	gva_t direct = plan_site(patching->setup, site);

	if (!site->present || (site->path == PATH_NONE && !site->hook && !site->ridden))
		return lift(patching, site, &view, SITE_OFF);
	if (patching->mode == PATCH_STEP_ASIDE && site->in_use)
		return lift(patching, site, &view, SITE_ASIDE);
	if (patching->setup->steps.failed)
		return yield(patching, site, &view, "the guest's room for steps is used up");
	if (lacks_veneer(&patching->setup->runtime, site))
		return lift(patching, site, &view, SITE_OFF);
	return plant(patching, site, &view, direct);
}

static int apply(struct patching *patching, struct site *site)
{
	int result = apply_own(patching, site);

	if (site->rider)
		site->rider->state = site->ridden ? site->state : SITE_OFF;
	return result;
}

static bool owns(const struct runtime *runtime, const struct exo_ops *journal)
{
	return journal->address && journal->resume - journal->address <= CALLSITE_MAX_SIZE;
}

static struct site *find(struct table *table, const struct exo_ops *journal)
{
	return table_find_callsite(table, journal->address);
}

/* Text that the guest may have freed says nothing, and neither does what cannot be read. */
static bool is_intact(const struct setup *setup, struct text *text, const struct site *site)
{
	struct patch_view view;

	if (site->transient || patch_look(text, &site->callsite, &site->ops,
					  slot_address(&setup->slots, site->slot), &view))
		return true;
	return view.text_is_ours && (view.literal_is_ours || !site->callsite.literal);
}

const struct source source_function = {
	.match = match,
	.describe = table_need_prototype,
	.provide = provide,
	.apply = apply,
	.owns = owns,
	.find = find,
	.is_intact = is_intact,
};
