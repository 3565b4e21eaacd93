#include "vmm/probe/pulse.h"

/* An earlier vmm's heartbeat must not come again, since the guest may have given up on it. */
int pulse_start(struct pulse *pulse, struct setup *setup)
{
	pulse_free(pulse);
	*pulse = (struct pulse){
		.setup = setup,
		.interrupt_stacks = allocate(setup->runtime.cpus, sizeof(gva_t)),
	};
	heartbeat_start(&pulse->heartbeat, &setup->runtime.shared, setup->runtime.cookie >> 1);
	return pulse->interrupt_stacks ? 0 : -1;
}

void pulse_free(struct pulse *pulse)
{
	heartbeat_dismiss_deputy(&pulse->heartbeat);
	free(pulse->interrupt_stacks);
	pulse->interrupt_stacks = NULL;
}

/* A CPU may get its stack only when it first comes online. */
static void tell_interrupt_stacks(struct pulse *pulse)
{
	const struct runtime *runtime = &pulse->setup->runtime;
	const struct task_layout *layout = &runtime->layout;
	uint8_t online[EXO_MAX_CPUS / 8];
	bool knows_online = false;

	for (unsigned int cpu = 0; cpu < runtime->cpus; cpu++) {
		gva_t *stack = &pulse->interrupt_stacks[cpu];

		if (*stack || layout->interrupt_stack_size < layout->stack_size)
			continue;
		if (!knows_online)
			cpus_online(runtime->kernel, online, runtime->cpus);
		knows_online = true;
		if ((pulse->has_told && !(online[cpu / 8] >> cpu % 8 & 1)) ||
		    !(*stack = cpu_interrupt_stack(runtime->kernel, cpu)))
			continue;
		region_store(&runtime->cpu_blocks,
			     cpu_block(cpu) + MEMBER(exo_cpu, interrupt_stack),
			     *stack + layout->interrupt_stack_size - layout->stack_size);
	}
	pulse->has_told = true;
}

/*
 * Without room, the next record on each CPU takes the slow path, which samples the clock. What a
 * CPU notes as its stir must differ from what it has noted for an earlier vmm.
 */
void pulse_nudge(struct pulse *pulse)
{
	const struct runtime *runtime = &pulse->setup->runtime;
	uint64_t wanted = ++pulse->setup->nudges + (runtime->cookie >> 1);

	pulse->nudged_at = now_ns();
	for (unsigned int cpu = 0; cpu < runtime->cpus; cpu++) {
		region_store(&runtime->cpu_blocks, cpu_block(cpu) + MEMBER(exo_cpu, clock_wanted),
			     wanted);
		region_store(&runtime->cpu_blocks, cpu_block(cpu) + MEMBER(exo_cpu, room), 0);
	}
	tell_interrupt_stacks(pulse);
}

/* A sample that is asked for during a stop comes before the first record after it. */
static void ask_for_samples(struct pulse *pulse, bool drained)
{
	if (!pulse->setup->runtime.machine->counts_in_stops)
		return;
	pulse_nudge(pulse);
	clock_note_stop(&pulse->setup->clock, drained);
}

void pulse_note_pause(struct pulse *pulse)
{
	ask_for_samples(pulse, false);
}

void pulse_follow_stops(struct pulse *pulse, const struct machine_status *status)
{
	bool is_new = status->stops != pulse->stops;

	pulse->stops = status->stops;
	if (is_new)
		ask_for_samples(pulse, false);
	if (!status->held)
		pulse->rest = REST_NONE;
	else if (is_new || pulse->rest == REST_NONE)
		pulse->rest = REST_DUE;
}

void pulse_rest(struct pulse *pulse)
{
	heartbeat_beat(&pulse->heartbeat);
	heartbeat_suspend(&pulse->heartbeat);
	ask_for_samples(pulse, true);
	pulse->rest = REST_ON;
}
