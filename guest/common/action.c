/* Where the trampolines and the service enter the runtime's C code. */
#include "guest/common/runtime.h"

/* Tasks can share a count, so a count above zero only means "perhaps". The host decides. */
static void count_tree(uint32_t change)
{
	uint64_t count = exo_runtime.tree + (cpu_task() >> EXO_TREE_SHIFT & EXO_TREE_MASK);

	__atomic_fetch_add((uint32_t *)count, change, __ATOMIC_RELAXED);
}

/*
 * The carrier's one argument points to the user's registers, so its other argument registers are
 * free to hold what lies there. A rider that was turned off has a step that would not alight.
 */
static NOINLINE const struct exo_step *board(struct exo_live *live, const struct exo_step *step)
{
	uint32_t slot = exo_partner((const struct exo_ops *)live->ops);
	const struct exo_ops *rider = ops_of_slot(slot);
	const struct exo_step *first = (const struct exo_step *)READ(rider->step);
	const uint64_t *registers = (const uint64_t *)live->words[0];
	uint64_t mask = rider->word_mask, words = exo_tag_words(rider->tag);

	if (!slot || !first || first == &shared()->steps[EXO_RESUME_STEP])
		return (const struct exo_step *)step->next;
	CPU_SPARE(live) = live->words[0];
#pragma unroll
	for (uint32_t i = 0; i < EXO_SYSCALL_WORDS; i++) {
		if (i == words)
			break;
		live->words[i] = registers[rider->places[i]] & mask;
	}
	live->ops = (uint64_t)rider;
	return first;
}

static NOINLINE const struct exo_step *alight(struct exo_live *live, const struct exo_step *step)
{
	const struct exo_ops *carrier = ops_of_slot(exo_partner((const struct exo_ops *)live->ops));

	live->words[0] = CPU_SPARE(live);
	live->ops = (uint64_t)carrier;
	return (const struct exo_step *)(carrier->redirect ? step->other : step->next);
}

static NOINLINE const struct exo_step *rare_action(struct exo_live *live,
						   const struct exo_step *step)
{
	switch (step->action) {
	case EXO_ACTION_SPARE_OURS:
		return spare_ours(step);
	case EXO_ACTION_TREE:
		count_tree(step->low);
		break;
	case EXO_ACTION_MODULE:
		announce_module(step->low ?: live->words[0]);
		break;
	case EXO_ACTION_STEPPED:
		watch_stepped(live->words[0]);
		break;
	case EXO_ACTION_LEAVING:
		announce_leaving();
		break;
	case EXO_ACTION_FORMAT:
		return event_format(live, step);
	case EXO_ACTION_FORMATTED:
		return event_formatted(live, step);
	default:
		return sampler_record(live, step);
	}
	return (const struct exo_step *)step->next;
}

/* Only jumps, so that it saves no registers. */
const struct exo_step *exo_action(struct exo_live *live, const struct exo_step *step)
{
	if (step->action <= EXO_ACTION_HYPERCALL)
		return step->action == EXO_ACTION_RECORD ? record_action(live, step) :
							   hypercall_action(live, step);
	if (step->action == EXO_ACTION_COPY_STRING)
		return copy_string_and_record(live, step);
	if (step->action == EXO_ACTION_COPY)
		return copy_and_record(live, step);
	if (step->action == EXO_ACTION_TEST)
		return test_memory(live, step);
	if (step->action == EXO_ACTION_BOARD)
		return board(live, step);
	return step->action == EXO_ACTION_ALIGHT ? alight(live, step) : rare_action(live, step);
}

/* The vCPU may lose its host thread between the two readings, so the closer of two pairs counts. */
void read_clock(uint64_t *counter, uint64_t *ns)
{
	uint64_t closest = UINT64_MAX;

	for (int i = 0; i < 2; i++) {
		uint64_t before = cpu_counter();
		uint64_t clock = exo_call(0, 0, 0, 0, exo_runtime.clock);
		uint64_t after = cpu_counter();

		if (after - before <= closest) {
			closest = after - before;
			*counter = after;
			*ns = clock;
		}
	}
}

void exo_sample_clock(void)
{
	struct exo_clock_sample *sample = &shared()->sample;

	read_clock(&sample->counter, &sample->ns);
	sample->frequency = cpu_counter_frequency();
}

/* The least time that `calls` passes through these ops take, in ticks. */
uint64_t exo_calibrate(uint64_t ops, uint64_t calls, uint64_t rounds)
{
	uint64_t least = UINT64_MAX;

	while (rounds--) {
		uint64_t start = cpu_counter();

		for (uint64_t i = 0; i < calls; i++)
			exo_probe(ops, 0);

		uint64_t took = cpu_counter() - start;

		if (took < least)
			least = took;
	}
	return least;
}
