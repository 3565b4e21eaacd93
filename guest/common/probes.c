/*
 * Probes that need more than a call to the kernel: those of events, and those on a module's
 * tracepoints. The latter take no reference, so that the module can be unloaded as ever, and leave
 * it just before it goes, whether the host is there or not.
 */
#include "guest/common/runtime.h"

#define ENOENT 2
#define ENOMEM 12
#define PERF_TYPE_TRACEPOINT 2
#define PERF_DISABLED 1

struct request {
	uint64_t notifier[3];
	const struct exo_ops *ops;
	bool on;
	int result;
};

static const struct exo_probe_kit *kit(void)
{
	return &shared()->probe_kit;
}

/* The data of a probe with this function, and with this data unless that is 0. RCU frees the list.
 */
static uint64_t find_probe(uint64_t tracepoint, uint64_t function, uint64_t data)
{
	uint64_t mask = cpu_mask_interrupts(), found = 0;

	for (uint64_t at = word_at(tracepoint + kit()->tracepoint_probes); at && word_at(at);
	     at += kit()->probe_size)
		if (word_at(at) == function && (!data || word_at(at + 8) == data))
			found = word_at(at + 8);
	cpu_unmask_interrupts(mask);
	return found;
}

/* The kernel warns of an attempt to add a probe twice, or to remove one that is not there. */
static int set_probe(uint64_t tracepoint, uint64_t function, uint64_t data, bool on)
{
	if (!!find_probe(tracepoint, function, data) == on)
		return 0;

	int result = exo_call(tracepoint, function, data, 0,
			      on ? kit()->add_probe : kit()->remove_probe);

	if (!result)
		__atomic_fetch_add(&shared()->holdings.probes, on ? 1 : -1, __ATOMIC_RELAXED);
	return result;
}

/* The `index`th tracepoint of the module that a notifier is told of, or 0. */
static uint64_t tracepoint_of(uint64_t note, uint64_t index)
{
	uint64_t module = word_at(note + kit()->noted_module);
	uint64_t entry = word_at(module + kit()->module_table) + index * kit()->table_entry_size;

	if (index >= *(const uint32_t *)(module + kit()->module_table_count))
		return 0;
	return kit()->table_entry_size == 8 ? word_at(entry) : entry + *(const int32_t *)entry;
}

/* The kernel calls both notifiers with the lock held that keeps such modules from going. */
static int module_goes(uint64_t block, uint64_t state, uint64_t note)
{
	uint64_t stub = kit()->stub, tracepoint, data;

	for (uint64_t i = 0; state == kit()->module_going && (tracepoint = tracepoint_of(note, i));
	     i++)
		while ((data = find_probe(tracepoint, stub, 0)) &&
		       !set_probe(tracepoint, stub, data, false))
			;
	return 0;
}

/* A new notifier is told of each module that is there. */
static int module_is_there(struct request *request, uint64_t state, uint64_t note)
{
	const struct exo_ops *ops = request->ops;
	uint64_t tracepoint;

	for (uint64_t i = 0; state != kit()->module_going && (tracepoint = tracepoint_of(note, i));
	     i++)
		if (tracepoint == ops->address)
			request->result =
				set_probe(tracepoint, ops->resume, (uint64_t)ops, request->on);
	return 0;
}

static int set_in_module(const struct exo_ops *ops, bool on)
{
	uint64_t *notifier = shared()->holdings.notifier;
	struct request request = { { (uint64_t)module_is_there }, ops, on, on ? -ENOENT : 0 };

	if (on && !notifier[0]) {
		notifier[0] = (uint64_t)module_goes;
		exo_call((uint64_t)notifier, 0, 0, 0, kit()->add_notifier);
	}
	exo_call((uint64_t)&request, 0, 0, 0, kit()->add_notifier);
	exo_call((uint64_t)&request, 0, 0, 0, kit()->remove_notifier);
	return request.result;
}

/* perf has buffers for its records only while some event of its own is open. */
static int prepare_for_events(void)
{
	struct exo_holdings *holdings = &shared()->holdings;
	const struct counter_attributes attributes = { PERF_TYPE_TRACEPOINT, sizeof(attributes),
						       kit()->quiet_event, .flags = PERF_DISABLED };

	if (!holdings->no_listeners)
		holdings->no_listeners = exo_call(8, 8, 0, kit()->gfp_flags, kit()->alloc_per_cpu);
	if (!holdings->no_listeners)
		return -ENOMEM;

	uint64_t pin = holdings->buffer_pin ?: counter_create(&attributes, cpu_number(), 0, 0);

	holdings->buffer_pin = is_error(pin) ? 0 : pin;
	return is_error(pin) ? (int)pin : 0;
}

/* Before perf frees its buffers, it waits for the probes that are still running. */
static void tidy(void)
{
	struct exo_holdings *holdings = &shared()->holdings;

	if (READ(holdings->probes))
		return;
	counter_release(&holdings->buffer_pin);
	if (holdings->notifier[0])
		exo_call((uint64_t)holdings->notifier, 0, 0, 0, kit()->remove_notifier);
	holdings->notifier[0] = 0;
}

int exo_set_probe(const struct exo_ops *ops, bool on)
{
	int result = on && ops->kind == EXO_SITE_EVENT ? prepare_for_events() : 0;

	if (!result)
		result = ops->in_module ? set_in_module(ops, on) :
					  set_probe(ops->address, ops->resume, (uint64_t)ops, on);
	tidy();
	return result;
}
