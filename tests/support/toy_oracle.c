#include "tests/support/toy_oracle.h"

#include "tests/support/toy_parts.h"

#define NOT_LISTED (-1)

struct moment {
	uint64_t ts;
	size_t call;
	bool is_return;
};

/* In its tree, or NOT_LISTED. An interrupt has no parent, and so lies in no tree but its own. */
static int depth_of(const struct toy_call *calls, size_t serial, const int *depths,
		    const struct toy_wanted *wanted)
{
	const struct toy_call *call = &calls[serial];
	size_t above = wanted->members ? call->parent : TOY_NO_CALL;

	if (!((wanted->roots | wanted->members) & TOY_SET(call->function)))
		return NOT_LISTED;
	while (above != TOY_NO_CALL && depths[above] == NOT_LISTED)
		above = calls[above].parent;
	if (above != TOY_NO_CALL)
		return wanted->depth && depths[above] >= (int)wanted->depth ? NOT_LISTED :
									      depths[above] + 1;
	return wanted->roots & TOY_SET(call->function) && (!wanted->keeps || wanted->keeps(call)) ?
		       0 :
		       NOT_LISTED;
}

static int compare_times(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int compare_moments(const void *a, const void *b)
{
	return compare_times(((const struct moment *)a)->ts, ((const struct moment *)b)->ts);
}

static int compare_events(const void *a, const void *b)
{
	return compare_times((*(const struct toy_event *const *)a)->call.ts,
			     (*(const struct toy_event *const *)b)->call.ts);
}

static enum context context_of(const struct toy_call *call)
{
	if (call->preempt_count & TOY_IN_HARDIRQ)
		return CONTEXT_HARDIRQ;
	return call->preempt_count & TOY_IN_SOFTIRQ ? CONTEXT_SOFTIRQ : CONTEXT_TASK;
}

static void assert_event(const struct toy_guest *guest, const struct toy_event *event,
			 struct moment moment)
{
	const struct toy_call *call = &guest->calls.items[moment.call];
	const struct call *seen = &event->call;
	size_t first_word = call->function == TOY_TICK;

	toy_require(event->function == call->function && seen->words[first_word] == moment.call &&
			    event->type == (moment.is_return ? EVENT_RETURN : EVENT_ENTRY),
		    "the %s of %s(%zu) was due, and that of %s(%" PRIu64 ") came, of type %d",
		    moment.is_return ? "return" : "entry", toy_names[call->function], moment.call,
		    toy_names[event->function], seen->words[event->function == TOY_TICK],
		    event->type);
	assert_int_equal(seen->ts, moment.ts);
	assert_int_equal(seen->pid, call->pid);
	assert_int_equal(seen->tid, call->tid);
	assert_string_equal(seen->comm, guest->memory->lists.tasks[call->tid].comm);
	assert_int_equal(seen->context, context_of(call));
	assert_int_equal(seen->caller, call->caller);
	assert_memory_equal(seen->words + first_word, call->words + first_word,
			    (event->words - first_word) * sizeof(uint64_t));
	assert_int_equal(seen->cpu, moment.is_return ? call->return_cpu : call->cpu);
	if (moment.is_return) {
		assert_int_equal(seen->ret, call->result);
		assert_int_equal(seen->duration, call->returned_at - call->entered_at);
	}
}

static size_t gather_events(const struct toy_vmm *vmm, unsigned int tracer,
			    const struct toy_event **out)
{
	size_t count = 0;

	for (size_t i = 0; i < vmm->events.count; i++) {
		const struct toy_event *event = &vmm->events.items[i];

		if (event->tracer == tracer &&
		    (event->type == EVENT_ENTRY || event->type == EVENT_RETURN))
			out[count++] = event;
	}
	return count;
}

size_t toy_assert_events(const struct toy_vmm *vmm, unsigned int tracer,
			 const struct toy_wanted *wanted)
{
	const struct toy_call *calls = vmm->guest->calls.items;
	size_t call_count = vmm->guest->calls.count, due = 0, listed = 0;
	AUTO_FREE int *depths = allocate(call_count, sizeof(*depths));
	AUTO_FREE struct moment *moments = allocate(2 * call_count, sizeof(*moments));
	AUTO_FREE const struct toy_event **events =
		(const struct toy_event **)allocate(vmm->events.count, sizeof(*events));

	toy_require(depths && moments && events, "out of memory");
	for (size_t i = 0; i < call_count; i++) {
		depths[i] = depth_of(calls, i, depths, wanted);
		if (depths[i] == NOT_LISTED)
			continue;
		listed++;
		moments[due++] = (struct moment){ calls[i].entered_at, i, false };
		if (wanted->returns && calls[i].function != TOY_TICK)
			moments[due++] = (struct moment){ calls[i].returned_at, i, true };
	}

	size_t came = gather_events(vmm, tracer, events);

	qsort(moments, due, sizeof(*moments), compare_moments);
	if (wanted->whole)
		qsort((void *)events, came, sizeof(*events), compare_events);
	for (size_t i = 0; i < MIN(due, came); i++) {
		assert_event(vmm->guest, events[i], moments[i]);
		assert_int_equal(events[i]->no_return,
				 wanted->returns && events[i]->function == TOY_TICK);
		assert_int_equal(events[i]->depth, wanted->members ? depths[moments[i].call] : -1);
	}
	assert_int_equal(came, due);
	return listed;
}

void toy_assert_each_event(const struct toy_vmm *vmm, unsigned int tracer)
{
	AUTO_FREE const struct toy_event **events =
		(const struct toy_event **)allocate(vmm->events.count, sizeof(*events));

	toy_require(events, "out of memory");
	for (size_t i = gather_events(vmm, tracer, events); i--;) {
		size_t serial = events[i]->call.words[events[i]->function == TOY_TICK];
		bool is_return = events[i]->type == EVENT_RETURN;

		toy_require(serial < vmm->guest->calls.count, "call %zu was never made", serial);

		const struct toy_call *call = &vmm->guest->calls.items[serial];
		uint64_t ts = is_return ? call->returned_at : call->entered_at;

		assert_event(vmm->guest, events[i], (struct moment){ ts, serial, is_return });
	}
}

size_t toy_count_calls(const struct toy_guest *guest, uint32_t functions)
{
	size_t count = 0;

	for (size_t i = 0; i < guest->calls.count; i++)
		count += !!(functions & TOY_SET(guest->calls.items[i].function));
	return count;
}

size_t toy_count_events(const struct toy_vmm *vmm, unsigned int tracer, enum event_type type,
			enum toy_name function)
{
	size_t count = 0;

	for (size_t i = 0; i < vmm->events.count; i++) {
		const struct toy_event *event = &vmm->events.items[i];

		if (event->tracer == tracer && event->type == type &&
		    (function == TOY_NAMES || event->function == function))
			count += type == EVENT_AGGREGATE || type == EVENT_LOST ? event->count : 1;
	}
	return count;
}

size_t toy_count_notices(const struct toy_vmm *vmm, const char *kind)
{
	size_t count = 0;

	for (size_t i = 0; i < vmm->events.count; i++)
		count += vmm->events.items[i].type == EVENT_NOTICE &&
			 !strcmp(vmm->events.items[i].kind, kind);
	return count;
}

struct tracer_counters toy_summary(const struct toy_vmm *vmm, unsigned int tracer)
{
	struct tracer_counters counters = { 0 };

	assert_int_equal(toy_count_events(vmm, tracer, EVENT_SUMMARY, TOY_NAMES), 1);
	for (size_t i = 0; i < vmm->events.count; i++)
		if (vmm->events.items[i].type == EVENT_SUMMARY &&
		    vmm->events.items[i].tracer == tracer)
			counters = vmm->events.items[i].counters;
	assert_int_equal(counters.hits, counters.delivered + counters.filtered + counters.lost);
	assert_int_equal(counters.lost, toy_count_events(vmm, tracer, EVENT_LOST, TOY_NAMES));
	return counters;
}
