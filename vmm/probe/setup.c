#include "vmm/probe/setup.h"

#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"
#include "vmm/probe/runtime/memory.h"
#include "vmm/probe/runtime/relocate.h"
#include "vmm/probe/runtime/table_memory.h"

#define MEASURING_NS (100 * NS_PER_MS)

static int find_ftrace_caller(struct setup *setup)
{
	const struct runtime *runtime = &setup->runtime;
	uint8_t code[64];

	if (!runtime->literals)
		return 0;
	setup->past_direct_test = setup->ftrace_caller =
		runtime_needs(runtime, "ftrace_caller", NULL);
	if (!setup->ftrace_caller ||
	    kernel_read(setup->target->kernel, setup->ftrace_caller, code, sizeof(code)))
		return -1;
	if (!runtime->direct_call)
		return 0;
	setup->past_direct_test +=
		runtime->machine->arch->callsites->past_direct_test(code, sizeof(code));
	if (setup->past_direct_test == setup->ftrace_caller)
		return error_of(ERROR_UNSUPPORTED,
				"this kernel's ftrace_caller is in no known form");
	return 0;
}

int setup_check(struct setup *setup)
{
	const struct ftrace_sites *records = &setup->table.records;

	if (!records->list.count)
		return error_of(ERROR_UNSUPPORTED, "this kernel's ftrace has no callsites");

	const struct ftrace_site *sample = &records->list.items[0];

	/* Only a function that may be called indirectly needs a landing pad. */
	for (size_t i = 0; i < records->list.count; i++)
		if (records->list.items[i].ip - records->list.items[i].function >
		    sample->ip - sample->function)
			sample = &records->list.items[i];
	if ((!setup->runtime.anchor.address &&
	     runtime_open(&setup->runtime, setup->target->kernel)) ||
	    runtime_check(&setup->runtime, sample->ip, sample->function) ||
	    find_ftrace_caller(setup))
		return -1;
	return 0;
}

void setup_free(struct setup *setup)
{
	notices_clear(&setup->notices);
	slots_close(&setup->slots);
	steps_close(&setup->steps);
	runtime_close(&setup->runtime);
	table_free(&setup->table);
}

static int sample_clock(struct runtime *runtime, struct exo_clock_sample *out)
{
	struct service_call call = { .function = runtime_code(runtime, EXO_CODE_SAMPLE_CLOCK) };

	return service_call(runtime, &call) ?:
		       region_read(&runtime->shared, offsetof(struct exo_shared, sample), out,
				   sizeof(*out));
}

static uint64_t variable(const struct kernel *kernel, const char *name, size_t size)
{
	gva_t address = symbol_address(kernel, name);
	uint64_t value = 0;

	return address && !kernel_read(kernel, address, &value, size) ? value : 0;
}

/* For a guest that has failed to measure its counter. Its clock may not tick yet, so ours serves.
 */
static int measure_frequency(struct setup *setup, struct exo_clock_sample *sample)
{
	if (!setup->first_sampled_at) {
		setup->first_counter = sample->counter;
		setup->first_sampled_at = now_ns();
	}

	uint64_t elapsed = now_ns() - setup->first_sampled_at;

	if (elapsed < MEASURING_NS)
		return PROGRESS_WAITING;
	sample->frequency = (unsigned __int128)(sample->counter - setup->first_counter) *
			    NS_PER_SECOND / elapsed;
	return 0;
}

int setup_start_clock(struct setup *setup)
{
	const struct kernel *kernel = setup->runtime.kernel;
	struct exo_clock_sample sample;
	int result = sample_clock(&setup->runtime, &sample);

	if (result != PROGRESS_WAITING && result)
		setup->first_sampled_at = 0;
	if (result)
		return result;
	sample.frequency = sample.frequency ?: variable(kernel, "riscv_timebase", sizeof(uint64_t));

	bool exact = sample.frequency;

	sample.frequency = sample.frequency ?: variable(kernel, "tsc_khz", sizeof(uint32_t)) * 1000;
	result = sample.frequency ? 0 : measure_frequency(setup, &sample);
	if (!result)
		clock_start(&setup->clock, sample.frequency, exact, sample.counter, sample.ns);
	return result;
}

int setup_grow_slots(struct setup *setup)
{
	struct site_list *by_slot = &setup->table.by_slot;
	size_t count = slots_count(&setup->slots) + EXO_CHUNK_OPS;

	lock_write(&setup->target->lock);

	int result = vector_reserve(by_slot, count);

	unlock_write(&setup->target->lock);
	result = result ?: table_memory_grow(&setup->runtime, count);
	result = result ?: slots_grow(&setup->slots);
	if (result)
		return result;
	lock_write(&setup->target->lock);
	by_slot->count = count;
	unlock_write(&setup->target->lock);
	return 0;
}

int setup_assign_slot(struct setup *setup, struct site *site)
{
	struct site_list *by_slot = &setup->table.by_slot;

	while (setup->free_slot < by_slot->count && by_slot->items[setup->free_slot])
		setup->free_slot++;

	int result = setup->free_slot < by_slot->count ? 0 : setup_grow_slots(setup);

	if (result)
		return result;
	site->slot = setup->free_slot;
	lock_write(&setup->target->lock);
	by_slot->items[site->slot] = site;
	unlock_write(&setup->target->lock);
	return 0;
}

size_t setup_slots_needed(const struct setup *setup, const struct site_list *sites)
{
	size_t count = SLOT_CALIBRATION + 1;

	for_each_site(site, &setup->table.by_slot)
		count++;
	for_each_site(site, sites)
		count += !site->slot;
	return align_up(count, EXO_CHUNK_OPS);
}

int setup_check_room(struct setup *setup, size_t slots)
{
	struct runtime *runtime = &setup->runtime;
	size_t present = slots_count(&setup->slots);

	if (slots <= present)
		return 0;

	uint64_t chunks = (slots - present) / EXO_CHUNK_OPS * slots_chunk_size(runtime);

	return memory_check_room(runtime, chunks + table_memory_needed(runtime, slots));
}
