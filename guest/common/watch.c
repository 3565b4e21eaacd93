/*
 * Watchpoints, by a perf breakpoint on each CPU. The kernel's hotplug machinery starts and stops
 * them, as it does the samplers' timers.
 *
 * x86 traps after the access, into a handler of ours. arm64 traps before it, and the kernel steps
 * over the instruction only for an event that has perf's own handler. There we are the event's
 * clock, which that handler reads, and report from a hook in the trap that ends the step.
 */
#include "guest/common/runtime.h"

#define ENOSPC 28
#define PERF_TYPE_BREAKPOINT 5
#define PERF_PINNED 4
#define PERF_SAMPLE_TIME 4
#define BREAK_ON_WRITE 2
#define BREAK_ON_ACCESS 3

static const struct exo_watch_kit *kit(void)
{
	return &shared()->watch_kit;
}

static const struct exo_ops *ops_of(const struct exo_watch *watch)
{
	return (const struct exo_ops *)watch->ops;
}

static void count_loss(const struct exo_watch *watch, uint64_t cpu)
{
	struct exo_counters *counters =
		(struct exo_counters *)(ops_of(watch)->counters + (cpu << EXO_COUNTERS_SHIFT));

	CPU_INCREMENT(counters->lost);
}

/* The word has just been accessed, so it is mapped. */
static void report(const struct exo_watch *watch, uint64_t registers)
{
	uint64_t word = word_at(watch->address & ~7ULL) >> 8 * (watch->address & 7);
	uint32_t spare = 64 - 8 * watch->size;

	trap_report(watch->ops, registers, word << spare >> spare);
}

#ifdef __aarch64__
/* A store-exclusive fails after any trap, so its loop would never end. CASP has no such loop. */
static bool is_exclusive(uint32_t instruction)
{
	return (instruction & 0x3f800000) == 0x08000000 && (instruction & 0xbfa07c00) != 0x08207c00;
}

/* Turns this CPU's breakpoint to a word that nothing accesses. */
static void look_away(struct exo_watch *watch, uint64_t event, uint64_t pc)
{
	exo_call(event, 0, 0, 0, kit()->uninstall);
	*(uint64_t *)(event + kit()->event_address) = (uint64_t)&watch->nowhere;
	exo_call(event, 0, 0, 0, kit()->install);
	WRITE(watch->stopped_at, pc);
	count_loss(watch, cpu_number());
}

static bool is_traced(const struct exo_watch *watch)
{
	return READ(ops_of(watch)->step) != (uint64_t)&shared()->steps[EXO_RESUME_STEP];
}

/* It is not told which event has fired, but that one has been counted. */
static uint64_t before_access(void)
{
	struct exo_cpu *cpu = cpu_block(cpu_number());

	cpu->watched_pc = __builtin_arm_rsr64("elr_el1");
	for (size_t i = 0; i < EXO_MAX_WATCHES; i++) {
		struct exo_watch *watch = &shared()->watches[i];
		struct exo_cpu_watch *own = &cpu->watches[i];
		uint64_t event = READ(own->event);

		if (!event || word_at(event + kit()->event_count) == own->count)
			continue;
		own->count = word_at(event + kit()->event_count);
		/* The hook was away, as it is while the guest's ftrace changes its site. */
		if (own->is_due)
			count_loss(watch, cpu_number());
		own->is_due = false;
		if (is_exclusive(*(const uint32_t *)cpu->watched_pc))
			look_away(watch, event, cpu->watched_pc);
		else
			own->is_due = is_traced(watch);
	}
	return 0;
}

static uint64_t create(struct counter_attributes *attributes, uint32_t cpu, struct exo_watch *watch)
{
	attributes->sample_type = PERF_SAMPLE_TIME;

	uint64_t event = counter_create(attributes, cpu, 0, 0);

	if (!is_error(event))
		WRITE(*(uint64_t *)(event + kit()->event_clock), (uint64_t)before_access);
	return event;
}
#else
static void after_access(uint64_t event, uint64_t data, uint64_t registers)
{
	const struct exo_watch *watch =
		(const struct exo_watch *)word_at(event + shared()->sampler_kit.event_context);

	if (!READ(watch->is_gone))
		report(watch, registers);
}

static uint64_t create(struct counter_attributes *attributes, uint32_t cpu, struct exo_watch *watch)
{
	return counter_create(attributes, cpu, (uint64_t)after_access, (uint64_t)watch);
}
#endif

/* A step that an interrupt has cut short ends elsewhere, and its access will trap again. */
void watch_stepped(uint64_t registers)
{
	struct exo_cpu *cpu = cpu_block(cpu_number());

	for (size_t i = 0; i < EXO_MAX_WATCHES; i++) {
		const struct exo_watch *watch = &shared()->watches[i];

		if (cpu->watches[i].is_due && !READ(watch->is_gone) &&
		    word_at(registers + shared()->sampler_kit.pc) == cpu->watched_pc + 4)
			report(watch, registers);
		cpu->watches[i].is_due = false;
	}
}

static struct exo_cpu_watch *part_of(uint32_t cpu, const struct exo_watch *watch)
{
	return &cpu_block(cpu)->watches[watch - shared()->watches];
}

/* A CPU without its breakpoint shows as a loss, and is no reason to keep it from coming online. */
static int cpu_comes(uint32_t cpu, struct exo_watch *watch)
{
	uint64_t type = ops_of(watch)->watches_reads ? BREAK_ON_ACCESS : BREAK_ON_WRITE;
	struct counter_attributes attributes = { PERF_TYPE_BREAKPOINT, sizeof(attributes),
						 .period = 1, .flags = PERF_PINNED };

	attributes.breakpoint_type = type;
	attributes.breakpoint_address = watch->address;
	attributes.breakpoint_size = watch->size;
	memset(part_of(cpu, watch), 0, sizeof(struct exo_cpu_watch));

	uint64_t event = create(&attributes, cpu, watch);

	if (is_error(event)) {
		watch->error = (int32_t)event;
		count_loss(watch, cpu);
	} else {
		part_of(cpu, watch)->count = word_at(event + kit()->event_count);
		RELEASE(part_of(cpu, watch)->event, event);
	}
	return 0;
}

static int cpu_goes(uint32_t cpu, struct exo_watch *watch)
{
	counter_release(&part_of(cpu, watch)->event);
	part_of(cpu, watch)->is_due = false;
	return 0;
}

/* Whatever gets the module's memory next is not what was to be watched. */
static int module_changes(uint64_t block, uint64_t state, uint64_t module)
{
	struct exo_watch *watch =
		(struct exo_watch *)(block - offsetof(struct exo_watch, notifier));

	if (state == kit()->module_going && module == watch->module)
		WRITE(watch->is_gone, true);
	return 0;
}

static void stop(struct exo_watch *watch)
{
	if (watch->is_listed)
		exo_call(watch->hotplug_state, (uint64_t)watch, true, 0, kit()->remove_instance);
	if (watch->hotplug_state > 0)
		exo_call(watch->hotplug_state, false, 0, 0,
			 shared()->sampler_kit.remove_hotplug_state);
	if (watch->module)
		exo_call((uint64_t)watch->notifier, 0, 0, 0, kit()->remove_notifier);
	watch->ops = 0;
}

static int start(struct exo_watch *watch, const struct exo_ops *ops)
{
	const struct exo_sampler_kit *hotplug = &shared()->sampler_kit;
	uint64_t words[LONG_CALL_WORDS] = {
		hotplug->dynamic_state, (uint64_t)"exotrace:watch", false,
		(uint64_t)cpu_comes,	(uint64_t)cpu_goes,	    true
	};

	memset(watch, 0, sizeof(*watch));
	watch->ops = (uint64_t)ops;
	watch->address = ops->target;
	watch->size = ops->watched_size;
	watch->module = ops->module;
	watch->notifier[0] = (uint64_t)module_changes;
	if (watch->module)
		exo_call((uint64_t)watch->notifier, 0, 0, 0, kit()->add_notifier);
	watch->hotplug_state = (int)exo_call_long(words, hotplug->add_hotplug_state);
	if (watch->hotplug_state < 0)
		return watch->hotplug_state;

	int result =
		(int)exo_call(watch->hotplug_state, (uint64_t)watch, true, 0, kit()->add_instance);

	watch->is_listed = !result;
	return result ?: watch->error;
}

static struct exo_watch *find_watch(uint64_t ops)
{
	for (size_t i = 0; i < EXO_MAX_WATCHES; i++)
		if (shared()->watches[i].ops == ops)
			return &shared()->watches[i];
	return NULL;
}

int exo_set_watch(const struct exo_ops *ops, bool on)
{
	struct exo_watch *watch = find_watch((uint64_t)ops);

	if (watch && on && !watch->is_gone && watch->address == ops->target)
		return (int)(watch - shared()->watches);
	if (watch)
		stop(watch);
	if (!on)
		return 0;
	watch = watch ?: find_watch(0);
	if (!watch)
		return -ENOSPC;

	int result = start(watch, ops);

	if (result)
		stop(watch);
	return result ?: (int)(watch - shared()->watches);
}
