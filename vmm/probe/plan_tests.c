#include "vmm/probe/plan_tests.h"

#define LONGEST_DURATION (1ULL << 62)

/* The quicker form of a test whose failure ends the call's way through the steps. */
static unsigned int final_form(unsigned int code, const struct check *check)
{
	bool is_one_id =
		!check->span && check->low <= INT32_MAX && (uint32_t)check->mask == UINT32_MAX;

	if (code == EXO_CODE_TEST_IN_TASK)
		return EXO_CODE_ONLY_IN_TASK;
	if (code >= EXO_CODE_TEST_WORD)
		return code - EXO_CODE_TEST_WORD + EXO_CODE_ONLY_WORD;
	if (is_one_id && code == EXO_CODE_TEST_PID)
		return EXO_CODE_ONLY_PID;
	return is_one_id && code == EXO_CODE_TEST_TID ? EXO_CODE_ONLY_TID : code;
}

static gva_t test(struct planner *planner, unsigned int code, const struct check *check, gva_t pass,
		  gva_t fail)
{
	uint64_t offset = code == EXO_CODE_TEST_IN_TASK ? check->word : 0;

	if (fail == planner->count_resume)
		code = final_form(code, check);
	return steps_get(&planner->setup->steps,
			 (struct exo_step){ code, pass, fail, check->low, check->mask, check->span,
					    offset, 0 });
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

gva_t plan_fetches(struct planner *planner, const struct fetch *fetches, size_t count, gva_t doubt)
{
	gva_t next = 0;

	while (count--) {
		const struct fetch *fetch = &fetches[count];
		uint64_t kind = fetch_is_own(fetch, &planner->setup->runtime.readers) ?
					EXO_FETCH_OWN :
					fetch->is_string;
		const union {
			struct exo_fetch fetch;
			struct exo_step step;
		} both = { { EXO_CODE_RESUME, next, count ? 0 : doubt, fetch->offset, fetch->size,
			     fetch->from, kind, fetch->may_be_users } };

		next = steps_get(&planner->setup->steps, both.step);
	}
	return next;
}

static gva_t test_memory(struct planner *planner, const struct check *check, const gva_t *steps)
{
	if (!planner->setup->calls_readers || function_has_stack(&planner->site->function))
		return steps[check->doubt];
	return steps_get(&planner->setup->steps,
			 (struct exo_step){ EXO_CODE_ACTION, steps[check->pass], steps[check->fail],
					    check->low, check->mask, check->span, EXO_ACTION_TEST,
					    plan_fetches(planner, check->chain, check->length,
							 steps[check->doubt]) });
}

/* Only riscv64 minds a word that is not aligned. */
static gva_t test_task(struct planner *planner, struct check check, const gva_t *steps)
{
	const struct runtime *runtime = &planner->setup->runtime;

	if (check.source == CHECK_COMM)
		check.word = runtime->layout.comm + check.word * sizeof(uint64_t);
	if (check.word + sizeof(uint64_t) > planner->setup->runtime.readers.task_size ||
	    (check.word % sizeof(uint64_t) && runtime->machine->arch->id == ARCH_RISCV64))
		return steps[check.doubt];
	return test(planner, EXO_CODE_TEST_IN_TASK, &check, steps[check.pass], steps[check.fail]);
}

/* `steps` has those of the later checks, and at its negative indexes the two ends. */
static gva_t compile_check(struct planner *planner, const struct check *check, const gva_t *steps)
{
	static const unsigned int codes[] = {
		[CHECK_WORD] = EXO_CODE_TEST_WORD, [CHECK_PID] = EXO_CODE_TEST_PID,
		[CHECK_TID] = EXO_CODE_TEST_TID,   [CHECK_CPU] = EXO_CODE_TEST_CPU,
		[CHECK_RET] = EXO_CODE_TEST_WORD,
	};
	gva_t pass = steps[check->pass], fail = steps[check->fail];

	switch (check->source) {
	case CHECK_DURATION:
		return test_duration(planner, *check, pass, fail, steps[CHECK_ACCEPT]);
	case CHECK_MEMORY:
		return test_memory(planner, check, steps);
	case CHECK_COMM:
	case CHECK_TASK:
		return test_task(planner, *check, steps);
	default:
		return test(planner,
			    codes[check->source] + (check->source == CHECK_WORD ? check->word : 0),
			    check, pass, fail);
	}
}

static gva_t compile_condition(struct planner *planner, const struct check *checks, size_t count,
			       gva_t accept, gva_t reject)
{
	gva_t places[FILTER_MOST_CHECKS + 2] = { reject, accept };
	gva_t *steps = places - CHECK_REJECT;
	bool timed = false;

	for (size_t i = count; i--;) {
		timed |= checks[i].source == CHECK_DURATION;
		steps[i] = compile_check(planner, &checks[i], steps);
	}
	return timed ? step(planner, EXO_CODE_ELAPSED, steps[0], 0, 0) : steps[0];
}

gva_t plan_filter(struct planner *planner, const struct filter *filter, gva_t accept, gva_t reject)
{
	for (size_t i = 0, at = 0; i < filter->count; at += filter->sizes[i++])
		reject = compile_condition(planner, filter->checks + at, filter->sizes[i], accept,
					   reject);
	return reject;
}

/* A task reads for us with its page faults disabled, which few of its own calls are. */
gva_t plan_count(struct planner *planner, size_t counter, gva_t next)
{
	uint32_t flag = planner->setup->runtime.readers.kit.faults_disabled,
		 within = flag % sizeof(uint64_t);
	const struct check is_clear = { .word = flag - within,
					.mask = (uint64_t)UINT32_MAX << 8 * within };
	gva_t count = !counter && next == planner->resume ?
			      planner->count_resume :
			      step(planner, EXO_CODE_COUNT, next, 0, counter);

	if (!planner->setup->calls_readers || planner->site->carrier)
		return count;
	return test(planner, EXO_CODE_TEST_IN_TASK, &is_clear, count,
		    steps_get(&planner->setup->steps,
			      (struct exo_step){ EXO_CODE_ACTION, count, next,
						 .action = EXO_ACTION_SPARE_OURS }));
}
