#include "vmm/probe/runtime/steps.h"

#include "vmm/base/error.h"

#define RESERVE 512

static size_t offset_of(size_t position)
{
	return offsetof(struct exo_shared, steps) + position * sizeof(struct exo_step);
}

static gva_t remember(struct steps *steps, const struct exo_step *step, size_t position)
{
	gva_t *address = map_get(&steps->addresses, step, sizeof(*step));

	return address ? *address = steps->runtime->shared.address + offset_of(position) : 0;
}

static int remember_all(struct steps *steps)
{
	AUTO_FREE struct exo_step *all = allocate(steps->count + 1, sizeof(*all));

	if (!all ||
	    region_read(&steps->runtime->shared, offset_of(0), all, steps->count * sizeof(*all)))
		return -1;
	for (size_t i = 0; i < steps->count; i++) {
		if (!remember(steps, &all[i], i))
			return -1;
	}
	return 0;
}

int steps_open(struct steps *steps, struct runtime *runtime)
{
	steps_close(steps);
	steps->runtime = runtime;
	steps->addresses.value_size = sizeof(gva_t);
	steps->count = region_load(&runtime->shared, MEMBER(exo_shared, step_count));
	if (steps->count > EXO_MAX_STEPS)
		return error_set(
			"what an earlier vmm left in the guest is damaged; reboot the guest");
	if (remember_all(steps))
		return -1;
	if (steps_get(steps, (struct exo_step){ .code = EXO_CODE_RESUME }) !=
	    runtime->shared.address + offset_of(EXO_RESUME_STEP))
		return error_set("the tracer's steps in the guest are damaged; reboot the guest");
	return 0;
}

void steps_close(struct steps *steps)
{
	map_free(&steps->addresses);
	*steps = (struct steps){ 0 };
}

gva_t steps_get(struct steps *steps, struct exo_step step)
{
	const struct runtime *runtime = steps->runtime;

	step.code = runtime_past_pad(runtime, runtime_code(runtime, step.code));

	const gva_t *known = map_find(&steps->addresses, &step, sizeof(step));
	gva_t address = 0;

	if (known)
		return *known;
	if (!steps->failed && steps->count < EXO_MAX_STEPS &&
	    !region_write(&runtime->shared, offset_of(steps->count), &step, sizeof(step)) &&
	    !region_store(&runtime->shared, MEMBER(exo_shared, step_count), steps->count + 1))
		address = remember(steps, &step, steps->count++);
	steps->failed = !address;
	return address;
}

bool steps_are_scarce(const struct steps *steps)
{
	return steps->count > EXO_MAX_STEPS - RESERVE;
}
