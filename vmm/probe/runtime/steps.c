#include "vmm/probe/runtime/steps.h"

#include "vmm/base/error.h"

#define INDEX_SIZE (2 * EXO_MAX_STEPS)
#define RESERVE 512

static uint16_t *index_place(const struct steps *steps, const struct exo_step *step)
{
	const uint64_t words[] = { step->code, step->next, step->other, step->low, step->span };
	uint64_t hash = 0;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15;
	for (size_t at = hash >> 32;; at++) {
		uint16_t *place = &steps->index[at % INDEX_SIZE];

		if (!*place || !memcmp(&steps->all[*place - 1], step, sizeof(*step)))
			return place;
	}
}

static size_t offset_of(size_t position)
{
	return offsetof(struct exo_shared, steps) + position * sizeof(struct exo_step);
}

int steps_open(struct steps *steps, struct runtime *runtime)
{
	steps_close(steps);
	steps->runtime = runtime;
	steps->all = allocate(EXO_MAX_STEPS, sizeof(*steps->all));
	steps->index = allocate(INDEX_SIZE, sizeof(*steps->index));
	steps->count = region_load(&runtime->shared, MEMBER(exo_shared, step_count));
	if (steps->count > EXO_MAX_STEPS)
		return error_set(
			"what an earlier vmm left in the guest is damaged; reboot the guest");
	if (!steps->all || !steps->index ||
	    region_read(&runtime->shared, offset_of(0), steps->all,
			steps->count * sizeof(*steps->all)))
		return -1;
	for (size_t i = 0; i < steps->count; i++)
		*index_place(steps, &steps->all[i]) = i + 1;
	if (steps_get(steps, (struct exo_step){ .code = EXO_CODE_RESUME }) !=
	    runtime->shared.address + offset_of(EXO_RESUME_STEP))
		return error_set("the tracer's steps in the guest are damaged; reboot the guest");
	return 0;
}

void steps_close(struct steps *steps)
{
	free(steps->all);
	free(steps->index);
	*steps = (struct steps){ 0 };
}

gva_t steps_get(struct steps *steps, struct exo_step step)
{
	const struct runtime *runtime = steps->runtime;

	step.code = runtime_past_pad(runtime, runtime_code(runtime, step.code));

	uint16_t *place = index_place(steps, &step);

	if (!*place) {
		if (steps->failed || steps->count == EXO_MAX_STEPS ||
		    region_write(&runtime->shared, offset_of(steps->count), &step, sizeof(step)) ||
		    region_store(&runtime->shared, MEMBER(exo_shared, step_count),
				 steps->count + 1)) {
			steps->failed = true;
			return 0;
		}
		steps->all[steps->count++] = step;
		*place = steps->count;
	}
	return runtime->shared.address + offset_of(*place - 1);
}

bool steps_are_scarce(const struct steps *steps)
{
	return steps->count > EXO_MAX_STEPS - RESERVE;
}
