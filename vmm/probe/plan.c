#include "vmm/probe/plan.h"

#include <string.h>

#include "vmm/probe/payloads.h"
#include "vmm/probe/plan_tests.h"

static gva_t action(struct planner *planner, unsigned int what, uint64_t low, gva_t next,
		    gva_t other)
{
	unsigned int code = EXO_CODE_ACTION;

	if (what == EXO_ACTION_RECORD && planner->setup->runtime.fused_records) {
		bool fits =
			next == planner->resume && low != EXO_KIND_WIDE_RETURN &&
			planner->words <= planner->setup->runtime.machine->arch->argument_registers;

		if (low == EXO_KIND_RETURN)
			code = EXO_CODE_RETURN_FINISH;
		else if (fits)
			code = planner->words + (low == EXO_KIND_ENTRY ? EXO_CODE_ENTRY_RESUME :
									 EXO_CODE_CALL_RESUME);
	}
	return steps_get(&planner->setup->steps,
			 (struct exo_step){ code, next, other, low, .action = what });
}

static gva_t wrap(struct planner *planner, bool saving, gva_t next, gva_t unwrapped, gva_t returned)
{
	struct exo_step wrap = { saving ? EXO_CODE_WRAP_SAVING : EXO_CODE_WRAP, next, unwrapped,
				 .low = returned };

	if (!planner->site->function.prototype->trusted) {
		wrap.code = saving ? EXO_CODE_WIDE_WRAP_SAVING : EXO_CODE_WIDE_WRAP;
		wrap.mask = planner->setup->runtime.knows_frames ? 0 : UINT64_MAX;
	}
	return steps_get(&planner->setup->steps, wrap);
}

/* Calls stay in the guest until their outcome has passed the tests. */
static gva_t compile_outcome_tests(struct planner *planner, gva_t leave, gva_t unwrapped)
{
	gva_t accept =
		steps_get(&planner->setup->steps,
			  (struct exo_step){ EXO_CODE_ACTION, planner->finish,
					     .low = EXO_KIND_WHOLE, .action = EXO_ACTION_RECORD });
	gva_t reject = plan_count(planner, offsetof(struct exo_counters, skipped_returns),
				  planner->finish);

	return wrap(planner, true, leave, unwrapped,
		    plan_filter(planner, &planner->needs.exit, accept, reject));
}

/* Puts before a step that records the one that gathers its payload. */
static gva_t gather(struct planner *planner, gva_t recorder)
{
	if (planner->site->function.source == SOURCE_EVENT)
		return action(planner, EXO_ACTION_FORMAT, 0, recorder, 0);
	if (function_has_stack(&planner->site->function))
		return action(planner, EXO_ACTION_SAMPLE, planner->needs.stack, recorder, 0);
	return recorder;
}

/* `retry` is where the host can send a call to see its return, or 0. */
static gva_t record_entry(struct planner *planner, unsigned int kind, gva_t leave, gva_t silent,
			  gva_t retry)
{
	if (!planner->needs.hypercall)
		return action(planner, EXO_ACTION_RECORD, kind, leave, silent);
	return steps_get(&planner->setup->steps,
			 (struct exo_step){ EXO_CODE_ACTION, leave, silent, kind, retry,
					    .action = EXO_ACTION_HYPERCALL });
}

/* The most common question has a shorter way. */
static bool wants_only_a_string(const struct planner *planner)
{
	const struct fetches *fetches = &planner->needs.fetches;

	return fetches->count == 1 && !planner->needs.stack && fetches->items->is_string &&
	       fetches->items->may_be_users && !fetches->items->offset &&
	       planner->setup->runtime.readers.kit.read_user[EXO_FETCH_STRING];
}

/* Puts before a hypercall the step that tries to do without it. */
static gva_t copy(struct planner *planner, gva_t hypercall)
{
	const struct fetches *fetches = &planner->needs.fetches;

	if (planner->site->path != PATH_COPIES)
		return hypercall;
	planner->copy_step = action(
		planner, wants_only_a_string(planner) ? EXO_ACTION_COPY_STRING : EXO_ACTION_COPY,
		planner->needs.stack, hypercall,
		plan_fetches(planner, fetches->items, fetches->count, 0));
	return planner->copy_step;
}

static gva_t leave_tree(struct planner *planner, gva_t next)
{
	if (!planner->needs.tree_root)
		return next;
	return action(planner, EXO_ACTION_TREE, UINT32_MAX, next, 0);
}

/* exec() gives the task another name, which only the longer record of a return has. */
static bool may_exec(const struct function *function)
{
	for (size_t i = 0; i < function->prototype->count; i++)
		if (!strcmp(function->prototype->parameters[i].name, "bprm"))
			return true;
	return strstr(function->name, "execve");
}

static gva_t record_return(struct planner *planner, bool hypercall)
{
	const struct function *function = &planner->site->function;
	bool wide = function->prototype->result.words > 1 || may_exec(function);

	if (hypercall)
		return action(planner, EXO_ACTION_HYPERCALL, EXO_KIND_WHOLE, planner->finish, 0);
	return action(planner, EXO_ACTION_RECORD, wide ? EXO_KIND_WIDE_RETURN : EXO_KIND_RETURN,
		      planner->finish, 0);
}

static gva_t compile_wrap(struct planner *planner, gva_t leave, gva_t unwrapped)
{
	const struct needs *needs = &planner->needs;
	gva_t recorded = leave_tree(planner, record_return(planner, needs->return_hypercall));
	gva_t retry = needs->retries ? leave_tree(planner, record_return(planner, true)) : 0;
	gva_t entry = record_entry(planner, EXO_KIND_CALL, leave,
				   leave_tree(planner, planner->finish), retry);

	/* Otherwise a call gets here only to ask again. */
	if (planner->site->wraps)
		entry = copy(planner, entry);
	if (needs->tree_root)
		entry = action(planner, EXO_ACTION_TREE, 1, entry, 0);
	return wrap(planner, needs->hypercall, entry, unwrapped, recorded);
}

static gva_t compile_record(struct planner *planner, gva_t leave)
{
	const struct needs *needs = &planner->needs;
	gva_t unwrapped = record_entry(planner, EXO_KIND_ENTRY, leave, 0, 0);

	/* A wrap shows in the guest's own backtraces, so only the calls that need one get it. */
	if (!planner->site->wraps && needs->retries)
		return copy(planner, record_entry(planner, EXO_KIND_ENTRY, leave, 0,
						  compile_wrap(planner, leave, unwrapped)));
	if (!planner->site->wraps)
		return gather(planner, copy(planner, unwrapped));
	if (!needs->hypercall && !needs->exit.passes_all)
		return compile_outcome_tests(planner, leave, unwrapped);
	return compile_wrap(planner, leave, unwrapped);
}

/* Where a call goes when the site's tracers are done with it. */
static gva_t compile_leave(struct planner *planner)
{
	const struct site *site = planner->site;
	unsigned int onward = site->shared ? EXO_CODE_CHAIN : EXO_CODE_RESUME;

	/* Both of these resume if the carrier's ops name no other place. */
	if (site->carrier)
		return action(planner, EXO_ACTION_ALIGHT, 0, step(planner, EXO_CODE_CHAIN, 0, 0, 0),
			      step(planner, EXO_CODE_REDIRECT, 0, 0, 0));

	gva_t leave = step(planner, planner->needs.redirect ? EXO_CODE_REDIRECT : onward, 0, 0, 0);

	if (site->ridden)
		return action(planner, EXO_ACTION_BOARD, 0, leave, 0);
	if (site->hook == HOOK_MODULE)
		return action(planner, EXO_ACTION_MODULE, 0, leave, 0);
	if (site->hook == HOOK_BOOTED)
		return action(planner, EXO_ACTION_MODULE, EXO_MODULE_BOOTED, leave, 0);
	if (site->hook == HOOK_STEPPED)
		return action(planner, EXO_ACTION_STEPPED, 0, leave, 0);
	return site->hook == HOOK_LEAVING ? action(planner, EXO_ACTION_LEAVING, 0, leave, 0) :
					    leave;
}

/* A wrap of its own, inside any other. A call that is too deep in its stack counts as lost. */
static gva_t ask_at_return(struct planner *planner, gva_t leave)
{
	gva_t ask = steps_get(&planner->setup->steps,
			      (struct exo_step){ EXO_CODE_ACTION, planner->finish,
						 .low = EXO_KIND_WHOLE, .mask = true,
						 .action = EXO_ACTION_HYPERCALL });
	gva_t miss = step(planner, EXO_CODE_COUNT, leave, 0,
			  offsetof(struct exo_counters, lost_returns));

	return step(planner, EXO_CODE_WRAP_SAVING, leave, miss, ask);
}

static gva_t compile(struct planner *planner)
{
	const struct needs *needs = &planner->needs;
	gva_t leave = compile_leave(planner);

	if (needs->all_returns)
		leave = ask_at_return(planner, leave);

	gva_t skip = needs->counts ? plan_count(planner, 0, leave) : leave;

	if (!needs->records)
		return skip;

	gva_t record = compile_record(planner, leave);

	if (needs->entry.passes_all)
		return record;
	if (needs->tree_member)
		skip = step(planner, EXO_CODE_TEST_TREE, record, skip, 0);
	return plan_filter(planner, &needs->entry, record, skip);
}

static bool fetches_need_reader(const struct fetches *fetches, const struct readers *readers)
{
	for (size_t i = 0; i < fetches->count; i++)
		if (!fetch_is_own(&fetches->items[i], readers))
			return true;
	return false;
}

static bool can_copy(const struct setup *setup, const struct site *site, const struct needs *needs)
{
	return !needs->takes_no_copies && !site_has_payload(site) &&
	       !steps_are_scarce(&setup->steps) &&
	       (setup->calls_readers ||
		!fetches_need_reader(&needs->fetches, &setup->runtime.readers)) &&
	       (!needs->stack || setup->runtime.readers.walk_stacks);
}

enum site_path plan_path(const struct setup *setup, const struct site *site,
			 const struct needs *needs)
{
	if (needs->all_returns)
		return PATH_HYPERCALL;
	if (needs->records && needs->hypercall)
		return can_copy(setup, site, needs) ? PATH_COPIES : PATH_HYPERCALL;
	if (needs->records)
		return PATH_RING;
	if (needs->counts)
		return PATH_COUNT;
	return needs->redirect ? PATH_REDIRECT : PATH_NONE;
}

static struct needs needs_now(const struct site *site)
{
	return site->present && !site->fresh && !site->muted ? site->needs : (struct needs){ 0 };
}

static bool rides(const struct setup *setup, const struct site *rider)
{
	struct needs needs = needs_now(rider);

	return rider->registered && plan_path(setup, rider, &needs) != PATH_NONE;
}

bool plan_can_wrap(const struct site *site)
{
	return !site->function.is_instant;
}

static bool needs_reader(const struct needs *needs, const struct readers *readers)
{
	return (!needs->takes_no_copies && fetches_need_reader(&needs->fetches, readers)) ||
	       filter_has(&needs->entry, CHECK_MEMORY);
}

void plan_follow_readers(struct setup *setup)
{
	struct table *table = &setup->table;
	/* A site that begins to is marked. */
	const struct site_list *sites = setup->calls_readers ? &table->by_slot : &table->dirty;
	bool any = false;

	for_each_site(site, sites)
		any = any || needs_reader(&site->needs, &setup->runtime.readers);
	any &= setup->runtime.readers.read_memory;
	if (any == setup->calls_readers)
		return;
	setup->calls_readers = any;
	for_each_site(site, &table->by_slot)
		if (site->present && site->needs.counts &&
		    (!site->needs.records || !site->needs.entry.passes_all ||
		     !site->needs.exit.passes_all))
			table_mark(table, site);
}

/* A sample's words are filled in only behind its tests. */
static bool tests_too_early(const struct site *site, const struct filter *filter)
{
	return site->function.source == SOURCE_SAMPLER && filter_has(filter, CHECK_WORD);
}

static bool may_ask(const struct site *site)
{
	return site->path == PATH_COPIES || site->path == PATH_HYPERCALL;
}

void plan_constants(struct site *site)
{
	const struct prototype *prototype = site->function.prototype;
	const struct site *partner = site->carrier ?: site->rider;
	uint32_t slot = partner && (site->carrier || partner->registered) ? partner->slot : 0;

	site->ops.tag = exo_tag(site->slot, prototype ? prototype->words : 0, 0);
	site->ops.stack_words = prototype ? prototype->stack_words : 0;
	site->ops.partner_high = slot >> 16;
	site->ops.partner_low = slot;
}

gva_t plan_site(struct setup *setup, struct site *site)
{
	const struct prototype *prototype = site->function.prototype;
	struct planner planner = { .setup = setup, .site = site };
	struct needs *needs = &planner.needs;

	/* Without room for tests, the host does the filtering. */
	bool scarce = steps_are_scarce(&setup->steps);

	*needs = needs_now(site);
	site->ridden = site->rider && rides(setup, site->rider);
	needs->entry.passes_all |=
		(scarce && needs->entry.count) || tests_too_early(site, &needs->entry);
	needs->exit.passes_all |= scarce;
	setup->hypercall_sites -= may_ask(site);
	site->path = plan_path(setup, site, needs);
	setup->hypercall_sites += may_ask(site);
	site->wraps = needs->returns && plan_can_wrap(site);
	planner.words = prototype ? prototype->words : 0;
	planner.resume = step(&planner, EXO_CODE_RESUME, 0, 0, 0);
	planner.count_resume = step(&planner, EXO_CODE_COUNT_RESUME, 0, 0, 0);
	planner.finish = step(&planner, EXO_CODE_FINISH, 0, 0, 0);

	gva_t first = compile(&planner);

	/* An event that came after the entry of this call would seem to have ended it. */
	if (site->hook == HOOK_FORMATTED)
		first = action(&planner, EXO_ACTION_FORMATTED, 0, first, 0);
	site->ops.step = setup->steps.failed ? planner.resume : first;
	site->copy_step = planner.copy_step;
	site->ops.redirect = needs->redirect;
	plan_constants(site);
	if (site->path != PATH_REDIRECT || site->hook || site->shared || site->ridden)
		return 0;
	return needs->redirect;
}
