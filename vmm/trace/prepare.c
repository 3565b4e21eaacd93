/* What the guest must have before a site can be turned on: our code, memory, a clock and slots. */
#include <inttypes.h>

#include "vmm/linux/symbols.h"
#include "vmm/linux/unwind.h"
#include "vmm/probe/runtime/backtraces.h"
#include "vmm/probe/runtime/lookup.h"
#include "vmm/probe/runtime/memory.h"
#include "vmm/probe/runtime/ring_memory.h"
#include "vmm/probe/runtime/table_memory.h"
#include "vmm/trace/core.h"

#define ATTACHED_PATIENCE_NS (500 * NS_PER_MS)
#define MEASURING_NS (100 * NS_PER_MS)

static int find_ftrace_caller(struct guest *guest)
{
	const struct runtime *runtime = &guest->runtime;
	uint8_t code[64];

	if (!runtime->literals)
		return 0;
	guest->past_direct_test = guest->ftrace_caller =
		runtime_needs(runtime, "ftrace_caller", NULL);
	if (!guest->ftrace_caller ||
	    kernel_read(guest->kernel, guest->ftrace_caller, code, sizeof(code)))
		return -1;
	if (!runtime->direct_call)
		return 0;
	guest->past_direct_test +=
		runtime->machine->arch->callsites->past_direct_test(code, sizeof(code));
	if (guest->past_direct_test == guest->ftrace_caller)
		return error_of(ERROR_UNSUPPORTED,
				"this kernel's ftrace_caller is in no known form");
	return 0;
}

int prepare_check(struct engine *engine)
{
	struct guest *guest = &engine->guest;
	const struct ftrace_sites *records = &guest->table.records;

	if (guest->checked)
		return 0;
	if (!records->list.count)
		return error_of(ERROR_UNSUPPORTED, "this kernel's ftrace has no callsites");

	const struct ftrace_site *sample = &records->list.items[0];

	/* Only a function that may be called indirectly needs a landing pad. */
	for (size_t i = 0; i < records->list.count; i++)
		if (records->list.items[i].ip - records->list.items[i].function >
		    sample->ip - sample->function)
			sample = &records->list.items[i];
	if ((!guest->runtime.anchor.address && runtime_open(&guest->runtime, guest->kernel)) ||
	    runtime_check(&guest->runtime, sample->ip, sample->function) ||
	    find_ftrace_caller(guest))
		return -1;
	context_masks_read(guest->kernel, &guest->masks);
	guest->checked = true;
	return 0;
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

/*
 * For a guest that has failed to measure its counter. Its clock may not tick yet, so ours serves.
 */
static int measure_frequency(struct runtime *runtime, struct exo_clock_sample *sample)
{
	int result = sample_clock(runtime, sample);
	uint64_t first = sample->counter, began = now_ns();

	while (!result && now_ns() - began < MEASURING_NS)
		result = sample_clock(runtime, sample);
	sample->frequency = (unsigned __int128)(sample->counter - first) * NS_PER_SECOND /
			    (now_ns() - began + 1);
	return result;
}

static int start_clock(struct guest *guest)
{
	struct exo_clock_sample sample = { 0 };
	int result = sample_clock(&guest->runtime, &sample);

	sample.frequency =
		sample.frequency ?: variable(guest->kernel, "riscv_timebase", sizeof(uint64_t));

	bool exact = sample.frequency;

	sample.frequency =
		sample.frequency ?: variable(guest->kernel, "tsc_khz", sizeof(uint32_t)) * 1000;
	if (!result && !sample.frequency)
		result = measure_frequency(&guest->runtime, &sample);
	if (result)
		return result;
	clock_start(&guest->clock, sample.frequency, exact, sample.counter, sample.ns);
	guest->latest_counter = sample.counter;
	guest->clock_wanted = 1;
	return 0;
}

/* Whatever an earlier vmm was asked is void, and its heartbeat must not come again. */
static int start_shared(struct engine *engine)
{
	struct guest *guest = &engine->guest;
	const struct region *shared = &guest->runtime.shared;
	uint64_t patience =
		engine->machine->launched ? 0 : clock_ticks(&guest->clock, ATTACHED_PATIENCE_NS);

	guest->epoch = region_load(shared, MEMBER(exo_shared, requests.epoch));
	guest->heartbeat = guest->runtime.cookie >> 1;
	return region_store(shared, MEMBER(exo_shared, patience), patience) ?:
		       region_store(shared, MEMBER(exo_shared, wait_when_full), engine->options.wait_when_full) ?:
		       region_store(shared, MEMBER(exo_shared, requests.leaving), 0);
}

static struct site *former_site(struct guest *guest, const struct exo_ops *ops)
{
	if (ops->resume != runtime_door(&guest->runtime, EXO_DOOR_TRACEPOINT))
		return table_find_callsite(&guest->table, ops->address);
	if (!table_load_tracepoints(&guest->table))
		for_each_site(site, &guest->table.tracepoints)
			if (site->function.address == ops->address)
				return site;
	return NULL;
}

static int adopt_slots(struct guest *guest)
{
	struct site_list *by_slot = &guest->table.by_slot;
	struct lookup lookup = { .table = &guest->runtime.table };
	struct slot_run run = { 0 };
	struct exo_ops ops;

	if (vector_reserve(by_slot, slots_count(&guest->slots)))
		return -1;
	by_slot->count = slots_count(&guest->slots);
	for (size_t slot = SLOT_CALIBRATION + 1; slot < by_slot->count; slot++) {
		if (slot_fetch(&guest->slots, &run, slot, &ops))
			return -1;

		struct site *site = ops.address ? former_site(guest, &ops) : NULL;

		if (site && !site->slot) {
			site->slot = slot;
			by_slot->items[slot] = site;
		} else if (ops.address && !site) {
			lookup_remove(&lookup, ops.resume, slot_address(&guest->slots, slot));
		}
	}
	guest->free_slot = SLOT_CALIBRATION + 1;
	return lookup_flush(&lookup);
}

static int start_tables(struct engine *engine)
{
	struct guest *guest = &engine->guest;
	struct runtime *runtime = &guest->runtime;

	if (!guest->credited) {
		guest->credited = (struct exo_counters **)allocate(
			(size_t)EXO_MAX_CHUNKS * runtime->cpus, sizeof(*guest->credited));
		guest->interrupt_stacks = allocate(runtime->cpus, sizeof(gva_t));
	}
	if (!guest->credited || !guest->interrupt_stacks || steps_open(&guest->steps, runtime) ||
	    slots_open(&guest->slots, runtime, &runtime->shared) || counters_start(guest))
		return -1;
	engine_lock(engine);
	unwind_see_through(guest->kernel, backtraces_hook(runtime));

	int result = adopt_slots(guest);

	engine_unlock(engine);
	return result;
}

static void tell_of_small_rings(struct engine *engine)
{
	const struct runtime *runtime = &engine->guest.runtime;
	uint64_t usual = ring_memory_usual_size(runtime);

	if (!engine->options.ring_size && runtime->ring_size < usual)
		engine_notice(engine, "memory",
			      "the guest is short of memory, so each CPU's ring has %" PRIu64
			      " KiB instead of %" PRIu64,
			      runtime->ring_size >> 10, usual >> 10);
}

static int grow_slots(struct engine *engine)
{
	struct guest *guest = &engine->guest;
	int result =
		table_memory_grow(&guest->runtime, slots_count(&guest->slots) + EXO_CHUNK_OPS) ?:
			slots_grow(&guest->slots);

	engine_lock(engine);
	if (!result &&
	    !(result = vector_reserve(&guest->table.by_slot, slots_count(&guest->slots))))
		guest->table.by_slot.count = slots_count(&guest->slots);
	engine_unlock(engine);
	return result;
}

int prepare_guest(struct engine *engine)
{
	struct guest *guest = &engine->guest;
	size_t restored;

	if (guest->ready)
		return 0;

	int result = leftovers_remove(engine, &restored);

	if (restored)
		engine_notice(engine, "leftovers",
			      "restored %zu sites that an earlier vmm had left patched", restored);
	result = result ?:
			  runtime_install(&guest->runtime, engine->options.ring_size,
					  hypercalls_open);
	result = result ?: start_clock(guest);
	result = result ?: start_shared(engine);
	result = result ?: start_tables(engine);
	if (!result && !slots_count(&guest->slots))
		result = grow_slots(engine);
	result = result ?: overhead_start(engine);
	if (result)
		return result;
	guest->ready = true;
	prepare_nudge(engine);
	tell_of_small_rings(engine);
	return 0;
}

int prepare_check_tracer(const struct engine *engine, const struct tracer *tracer)
{
	for (size_t i = 0; i < tracer->pending.count; i++)
		if (tracer->pending.items[i].binding.returns)
			return backtraces_allow_returns(&engine->guest.runtime);
	return 0;
}

int prepare_room(struct engine *engine, const struct tracer *tracer)
{
	struct guest *guest = &engine->guest;
	struct runtime *runtime = &guest->runtime;
	size_t present = slots_count(&guest->slots), wanted = SLOT_CALIBRATION + 1;

	for_each_site(site, &guest->table.by_slot)
		wanted++;
	for (size_t i = 0; i < tracer->pending.count; i++)
		wanted += !tracer->pending.items[i].site->slot;
	wanted = align_up(wanted, EXO_CHUNK_OPS);
	if (wanted <= present)
		return 0;

	uint64_t chunks = (wanted - present) / EXO_CHUNK_OPS * slots_chunk_size(runtime);

	return memory_check_room(runtime, chunks + table_memory_needed(runtime, wanted)) ?:
		       table_memory_grow(runtime, wanted);
}

static int assign_slot(struct engine *engine, struct site *site)
{
	struct guest *guest = &engine->guest;
	struct site_list *by_slot = &guest->table.by_slot;

	while (guest->free_slot < by_slot->count && by_slot->items[guest->free_slot])
		guest->free_slot++;

	int result = guest->free_slot < by_slot->count ? 0 : grow_slots(engine);

	if (result)
		return result;
	site->slot = guest->free_slot;
	engine_lock(engine);
	by_slot->items[site->slot] = site;
	engine_unlock(engine);
	return 0;
}

bool prepare_lacks_veneer(const struct runtime *runtime, const struct site *site)
{
	const struct arch_callsites *callsites = runtime->machine->arch->callsites;
	uint8_t bytes[CALLSITE_MAX_SIZE];

	return site->function.module && callsites->veneer && !runtime->veneer &&
	       !callsites->encode(&site->callsite, BRANCH_CALL, runtime_site_door(runtime), bytes);
}

int prepare_site(struct engine *engine, struct site *site)
{
	struct runtime *runtime = &engine->guest.runtime;
	int result = site->slot ? 0 : assign_slot(engine, site);

	if (!result && prepare_lacks_veneer(runtime, site))
		result = runtime_make_veneer(runtime);
	if (!result && site->function.is_tracepoint)
		result = probe_register(engine, site);
	/* It may have been passed over while the guest was paused. */
	if (!result && site->state == SITE_OFF && (site->bindings.count || site->hook))
		table_mark(&engine->guest.table, site);
	return result;
}

void prepare_beat(struct engine *engine)
{
	struct guest *guest = &engine->guest;

	region_store(&guest->runtime.shared, MEMBER(exo_shared, heartbeat), ++guest->heartbeat);
}

/* Without room, the next record on each CPU takes the slow path, which samples the clock. */
void prepare_nudge(struct engine *engine)
{
	struct guest *guest = &engine->guest;
	const struct runtime *runtime = &guest->runtime;
	const struct task_layout *layout = &runtime->layout;

	engine->nudged_at = now_ns();
	guest->clock_wanted++;
	for (unsigned int cpu = 0; cpu < runtime->cpus; cpu++) {
		size_t block = cpu_block(cpu);
		gva_t *stack = &guest->interrupt_stacks[cpu];

		region_store(&runtime->cpu_blocks, block + MEMBER(exo_cpu, clock_wanted),
			     guest->clock_wanted);
		region_store(&runtime->cpu_blocks, block + MEMBER(exo_cpu, room), 0);
		if (*stack || layout->interrupt_stack_size < layout->stack_size ||
		    !(*stack = cpu_interrupt_stack(guest->kernel, cpu)))
			continue;
		region_store(&runtime->cpu_blocks, block + MEMBER(exo_cpu, interrupt_stack),
			     *stack + layout->interrupt_stack_size - layout->stack_size);
	}
}
