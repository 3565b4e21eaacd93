#include "vmm/probe/plan.h"

#include <string.h>

#define LONGEST_DURATION (1ULL << 62)

struct planner {
	struct setup *setup;
	const struct site *site;
	struct needs needs;
	unsigned int words;
	gva_t resume;
	gva_t count_resume;
	gva_t finish;
};

static gva_t step(struct planner *planner, unsigned int code, gva_t next, gva_t other, uint64_t low)
{
	return steps_get(
		&planner->setup->steps,
		(struct exo_step){ .code = code, .next = next, .other = other, .low = low });
}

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

/* The quicker form of a test whose failure ends the call's way through the steps. */
static unsigned int final_form(unsigned int code, const struct check *check)
{
	bool is_one_id =
		!check->span && check->low <= INT32_MAX && (uint32_t)check->mask == UINT32_MAX;

	if (code >= EXO_CODE_TEST_WORD)
		return code - EXO_CODE_TEST_WORD + EXO_CODE_ONLY_WORD;
	if (is_one_id && code == EXO_CODE_TEST_PID)
		return EXO_CODE_ONLY_PID;
	return is_one_id && code == EXO_CODE_TEST_TID ? EXO_CODE_ONLY_TID : code;
}

static gva_t test(struct planner *planner, unsigned int code, const struct check *check, gva_t pass,
		  gva_t fail)
{
	if (fail == planner->count_resume)
		code = final_form(code, check);
	return steps_get(
		&planner->setup->steps,
		(struct exo_step){ code, pass, fail, check->low, check->mask, check->span, 0, 0 });
}

/* The counter's rate is only known roughly, so a duration near a bound is left to the host. */
static gva_t test_duration(struct planner *planner, struct check check, gva_t pass, gva_t fail,
			   gva_t unsure)
{
	const struct guest_clock *clock = &planner->setup->clock;
	unsigned int code = EXO_CODE_TEST_WORD + EXO_WORD_ELAPSED;

	if (check.low + check.span < check.low) {
		gva_t swapped = pass;

		if (check.span == UINT64_MAX)
			return pass;
		check.low += check.span + 1;
		check.span = ~check.span - 1;
		pass = fail;
		fail = swapped;
	}
	if (check.low >= LONGEST_DURATION)
		return fail;

	uint64_t first = clock_ticks(clock, check.low);
	uint64_t last = MIN(clock_ticks(clock, MIN(check.low + check.span, LONGEST_DURATION)),
			    LONGEST_DURATION);
	uint64_t inner = check.low ? first + first / 4 + 2 : 0, inner_end = last - last / 4;
	uint64_t outer = first - first / 4;

	/* The guest may have been stopped for any part of the time, so only a short one is sure. */
	if (planner->setup->runtime.machine->counts_in_stops) {
		uint64_t sure = check.low ? outer : inner_end;
		gva_t verdict = check.low ? fail : pass;

		check.low = 0;
		check.span = sure - 1;
		return sure ? test(planner, code, &check, verdict, unsure) : unsure;
	}
	check.low = outer;
	check.span = last + last / 4 + 2 - outer;
	fail = test(planner, code, &check, unsure, fail);
	if (inner >= inner_end)
		return fail;
	check.low = inner;
	check.span = inner_end - inner - 1;
	return test(planner, code, &check, pass, fail);
}

static gva_t compile_condition(struct planner *planner, const struct check *checks, size_t count,
			       gva_t accept, gva_t reject)
{
	static const unsigned int codes[] = {
		[CHECK_WORD] = EXO_CODE_TEST_WORD, [CHECK_PID] = EXO_CODE_TEST_PID,
		[CHECK_TID] = EXO_CODE_TEST_TID,   [CHECK_CPU] = EXO_CODE_TEST_CPU,
		[CHECK_RET] = EXO_CODE_TEST_WORD,
	};
	gva_t places[FILTER_MOST_CHECKS + 2] = { reject, accept };
	gva_t *steps = places - CHECK_REJECT;
	bool timed = false;

	for (size_t i = count; i--;) {
		const struct check *check = &checks[i];
		gva_t pass = steps[check->pass], fail = steps[check->fail];

		timed |= check->source == CHECK_DURATION;
		if (check->source == CHECK_DURATION)
			steps[i] = test_duration(planner, *check, pass, fail, accept);
		else
			steps[i] = test(planner,
					codes[check->source] +
						(check->source == CHECK_WORD ? check->word : 0),
					check, pass, fail);
	}
	return timed ? step(planner, EXO_CODE_ELAPSED, steps[0], 0, 0) : steps[0];
}

static gva_t compile_filter(struct planner *planner, const struct filter *filter, gva_t accept,
			    gva_t reject)
{
	for (size_t i = 0, at = 0; i < filter->count; at += filter->sizes[i++])
		reject = compile_condition(planner, filter->checks + at, filter->sizes[i], accept,
					   reject);
	return reject;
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
	gva_t reject = step(planner, EXO_CODE_COUNT, planner->finish, 0,
			    offsetof(struct exo_counters, skipped_returns));

	return wrap(planner, true, leave, unwrapped,
		    compile_filter(planner, &planner->needs.exit, accept, reject));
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
		return record_entry(planner, EXO_KIND_ENTRY, leave, 0,
				    compile_wrap(planner, leave, unwrapped));
	if (!planner->site->wraps)
		return gather(planner, unwrapped);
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

	gva_t skip = leave;

	if (needs->counts)
		skip = leave == planner->resume ? planner->count_resume :
						  step(planner, EXO_CODE_COUNT, leave, 0, 0);
	if (!needs->records)
		return skip;

	gva_t record = compile_record(planner, leave);

	if (needs->entry.passes_all)
		return record;
	if (needs->tree_member)
		skip = step(planner, EXO_CODE_TEST_TREE, record, skip, 0);
	return compile_filter(planner, &needs->entry, record, skip);
}

enum site_path plan_path(const struct needs *needs)
{
	if (needs->all_returns)
		return PATH_HYPERCALL;
	if (needs->records)
		return needs->hypercall ? PATH_HYPERCALL : PATH_RING;
	if (needs->counts)
		return PATH_COUNT;
	return needs->redirect ? PATH_REDIRECT : PATH_NONE;
}

static struct needs needs_now(const struct site *site)
{
	return site->present && !site->fresh && !site->muted ? site->needs : (struct needs){ 0 };
}

static bool rides(const struct site *rider)
{
	struct needs needs = needs_now(rider);

	return rider->registered && plan_path(&needs) != PATH_NONE;
}

bool plan_can_wrap(const struct site *site)
{
	return !site->function.is_instant;
}

/* A sample's words are filled in only behind its tests. */
static bool tests_too_early(const struct site *site, const struct filter *filter)
{
	for (size_t i = 0, at = 0; site->function.source == SOURCE_SAMPLER && i < filter->count;
	     i++)
		for (size_t end = at + filter->sizes[i]; at < end; at++)
			if (filter->checks[at].source == CHECK_WORD)
				return true;
	return false;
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
	site->ridden = site->rider && rides(site->rider);
	needs->entry.passes_all |=
		(scarce && needs->entry.count) || tests_too_early(site, &needs->entry);
	needs->exit.passes_all |= scarce;
	setup->hypercall_sites -= site->path == PATH_HYPERCALL;
	site->path = plan_path(needs);
	setup->hypercall_sites += site->path == PATH_HYPERCALL;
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
	site->ops.redirect = needs->redirect;
	plan_constants(site);
	if (site->path != PATH_REDIRECT || site->hook || site->shared || site->ridden)
		return 0;
	return needs->redirect;
}
