#include "vmm/probe/bringup.h"

#include <inttypes.h>

#include "vmm/linux/unwind.h"
#include "vmm/probe/runtime/backtraces.h"
#include "vmm/probe/runtime/ring_memory.h"

static int clean(struct probes *probes)
{
	int result = leftovers_remove(&probes->leftovers, &probes->setup);

	if (probes->leftovers.restored)
		notices_add(&probes->setup.notices, "leftovers",
			    "restored %zu sites that an earlier vmm had left patched",
			    probes->leftovers.restored);
	probes->leftovers.restored = 0;
	return result;
}

/* The doorbell starts from the words in the CPUs' blocks, so used blocks are cleared before it. */
static int start(struct probes *probes)
{
	struct runtime *runtime = &probes->setup.runtime;
	bool has_code = install_finds_code(runtime);
	int result = has_code ? install_rings(runtime) : 0;

	if (result)
		return result;
	readers_find(runtime->kernel, &runtime->readers);

	int doorbell = hypercalls_open(&probes->hypercalls);

	if (doorbell < 0)
		return -1;
	return has_code ? 0 : install_code(runtime, doorbell);
}

static int open_tables(struct probes *probes)
{
	struct setup *setup = &probes->setup;
	struct runtime *runtime = &setup->runtime;

	if (pulse_start(&probes->pulse, setup) ||
	    requests_start(&probes->requests, &probes->pulse, probes->options.wait_when_full) ||
	    steps_open(&setup->steps, runtime) ||
	    slots_open(&setup->slots, runtime, &runtime->shared) ||
	    counters_start(&probes->counters, setup))
		return -1;
	if (probes->options.has_deputy && !runtime->machine->launched &&
	    heartbeat_appoint_deputy(&probes->pulse.heartbeat))
		return -1;
	probes->hits.interrupt_stacks = probes->pulse.interrupt_stacks;
	probes->hits.latest_counter = setup->clock.counter;
	lock_write(&setup->target->lock);
	unwind_see_through(runtime->kernel, backtraces_hook(runtime));

	int result = leftovers_adopt_slots(setup);

	unlock_write(&setup->target->lock);
	return result;
}

static void tell_of_small_rings(struct probes *probes)
{
	const struct runtime *runtime = &probes->setup.runtime;
	uint64_t usual = ring_memory_usual_size(runtime);

	if (!probes->options.ring_size && runtime->ring_size < usual)
		notices_add(&probes->setup.notices, "memory",
			    "the guest is short of memory, so each CPU's ring has %" PRIu64
			    " KiB instead of %" PRIu64,
			    runtime->ring_size >> 10, usual >> 10);
}

static int calibrate(struct probes *probes)
{
	heartbeat_beat(&probes->pulse.heartbeat);

	int result = overhead_start(&probes->overhead, &probes->setup);

	if (result)
		return result;
	pulse_nudge(&probes->pulse);
	tell_of_small_rings(probes);
	return 0;
}

static int run_stage(struct probes *probes)
{
	struct setup *setup = &probes->setup;

	switch (probes->stage) {
	case PROBES_CLEANING:
		return clean(probes);
	case PROBES_GETTING_MEMORY:
		return install_memory(&setup->runtime, &probes->install);
	case PROBES_STARTING:
		return start(probes);
	case PROBES_FINISHING:
		return install_finish(&setup->runtime);
	case PROBES_STARTING_CLOCK:
		return setup_start_clock(setup);
	case PROBES_OPENING_TABLES:
		return open_tables(probes);
	case PROBES_GETTING_SLOTS:
		return slots_count(&setup->slots) ? 0 : setup_grow_slots(setup);
	default:
		return calibrate(probes);
	}
}

int bringup_advance(struct probes *probes)
{
	int result = probes_check(probes);

	while (!result && probes->stage != PROBES_READY && !(result = run_stage(probes)))
		probes->stage++;
	return result;
}
