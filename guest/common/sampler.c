/*
 * Samples, by a perf timer on each CPU. The kernel's hotplug machinery starts and stops the timers,
 * so they follow the CPUs whether the host is there or not.
 */
#include "guest/common/runtime.h"

#define ENOSPC 28
#define PERF_TYPE_SOFTWARE 1
#define PERF_CPU_CLOCK 0

static const struct exo_sampler_kit *kit(void)
{
	return &shared()->sampler_kit;
}

static void overflow(uint64_t event, uint64_t data, uint64_t registers)
{
	exo_probe(word_at(event + kit()->event_context), registers);
}

void trap_report(uint64_t ops, uint64_t registers, uint64_t value)
{
	const uint64_t words[LONG_CALL_WORDS] = {
		ops, registers, [EXO_TRAP_VALUE] = value, [EXO_SAMPLE_REGISTERS] = registers
	};

	exo_call_long(words, (uint64_t)exo_probe);
}

/* Some of the kernel's unwinders would follow the user's frame pointer. */
const struct exo_step *sampler_record(struct exo_live *live, const struct exo_step *step)
{
	const struct exo_step *recorder = (const struct exo_step *)step->next;
	uint64_t registers = live->words[1], frames[EXO_MAX_FRAMES];
	bool in_kernel =
		(word_at(registers + kit()->status) & kit()->mode_mask) != kit()->mode_of_user;
	struct payload payload = { frames, .began = cpu_counter() };

	if (step->low && in_kernel)
		payload.size = 8 * (uint32_t)exo_call(registers, (uint64_t)frames, EXO_MAX_FRAMES,
						      0, kit()->save_stack);
	live->words[EXO_SAMPLE_PC] = word_at(registers + kit()->pc);
	live->words[EXO_SAMPLE_LINK] = word_at(registers + kit()->link);
	if (((const struct exo_ops *)live->ops)->kind == EXO_SITE_SAMPLER)
		live->words[EXO_SAMPLE_IN_KERNEL] = in_kernel;
	live->words[EXO_SAMPLE_SIZE] = payload.size;
	live->words[EXO_SAMPLE_FRAMES] = (uint64_t)frames;
	live->words[EXO_SAMPLE_REGISTERS] = registers;
	record_with_payload(live, recorder, &payload);
	return (const struct exo_step *)recorder->next;
}

/* A CPU without its timer shows as a loss, and is no reason to keep it from coming online. */
static void start_timer(uint32_t cpu, const struct exo_ops *ops, uint64_t *timer)
{
	const struct counter_attributes attributes = { PERF_TYPE_SOFTWARE, sizeof(attributes),
						       PERF_CPU_CLOCK, .period = ops->period };
	uint64_t created = counter_create(&attributes, cpu, (uint64_t)overflow, (uint64_t)ops);
	struct exo_counters *counters =
		(struct exo_counters *)(ops->counters + ((uint64_t)cpu << EXO_COUNTERS_SHIFT));

	if (!is_error(created)) {
		*timer = created;
		return;
	}
	shared()->holdings.timer_error = (int64_t)created;
	CPU_INCREMENT(counters->lost);
}

static int cpu_comes(uint32_t cpu)
{
	for (size_t i = 0; i < EXO_MAX_SAMPLERS; i++)
		if (shared()->holdings.samplers[i])
			start_timer(cpu, (const struct exo_ops *)shared()->holdings.samplers[i],
				    &cpu_block(cpu)->timers[i]);
	return 0;
}

static int cpu_goes(uint32_t cpu)
{
	for (size_t i = 0; i < EXO_MAX_SAMPLERS; i++)
		counter_release(&cpu_block(cpu)->timers[i]);
	return 0;
}

static int start_all(struct exo_holdings *holdings)
{
	const uint64_t words[LONG_CALL_WORDS] = { kit()->dynamic_state, (uint64_t)"exotrace:online",
						  true, (uint64_t)cpu_comes, (uint64_t)cpu_goes };

	holdings->timer_error = 0;
	holdings->hotplug_state = (int)exo_call_long(words, kit()->add_hotplug_state);
	return (int)(holdings->hotplug_state < 0 ? holdings->hotplug_state : holdings->timer_error);
}

static uint64_t *find_sampler(struct exo_holdings *holdings, uint64_t ops)
{
	for (size_t i = 0; i < EXO_MAX_SAMPLERS; i++)
		if (holdings->samplers[i] == ops)
			return &holdings->samplers[i];
	return NULL;
}

/* The list changes only while no CPU can read it. */
int exo_set_sampler(uint64_t ops, bool on)
{
	struct exo_holdings *holdings = &shared()->holdings;
	uint64_t *place = find_sampler(holdings, on ? 0 : ops), any = 0;

	if (!!find_sampler(holdings, ops) == on)
		return 0;
	if (!place)
		return -ENOSPC;
	if (holdings->hotplug_state > 0)
		exo_call(holdings->hotplug_state, true, 0, 0, kit()->remove_hotplug_state);
	holdings->hotplug_state = 0;
	*place = on ? ops : 0;
	for (size_t i = 0; i < EXO_MAX_SAMPLERS; i++)
		any |= holdings->samplers[i];
	return any ? start_all(holdings) : 0;
}
