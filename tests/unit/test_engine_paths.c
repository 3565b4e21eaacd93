/* The planner: each fast path gives what the general one does, which is what the guest has done. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "tests/support/toy_oracle.h"
#include "tests/support/toy_trials.h"
#include "vmm/base/buffer.h"

#ifndef HANDLERS
#define HANDLERS "build/rig/handlers"
#endif

#define MOVES 200
#define MOST_TERMS 3

enum subject {
	VALUE,
	SERIAL_BITS,
	PID,
	TID,
	CPU,
	RESULT,
	DURATION,
	SUBJECTS,
};

static const char *const relations[] = { "==", "!=", "<", "<=", ">", ">=" };

/* Its terms are joined from left to right. */
struct condition {
	struct term {
		enum subject subject;
		size_t relation;
		int64_t number;
		bool joins_by_or;
	} terms[MOST_TERMS];
	size_t count;
	char text[256];
};

static struct toy_vmm *vmm;
static const struct condition *judged;

static int64_t value_of(enum subject subject, const struct toy_call *call)
{
	const int64_t values[SUBJECTS] = {
		call->value,
		(int64_t)call->words[0] & 6,
		call->pid,
		call->tid,
		call->cpu,
		call->result,
		(int64_t)(call->returned_at - call->entered_at),
	};

	return values[subject];
}

static bool keeps(const struct toy_call *call)
{
	bool holds = true;

	for (const struct term *term = judged->terms; term < judged->terms + judged->count;
	     term++) {
		int64_t a = value_of(term->subject, call), b = term->number;
		const bool answers[] = { a == b, a != b, (a < b), a <= b, (a > b), a >= b };

		holds = term->joins_by_or ? holds || answers[term->relation] :
					    holds && answers[term->relation];
	}
	return holds;
}

static struct term random_term(struct toy_guest *guest, enum subject subject)
{
	struct term term = { .subject = subject };

	term.relation = toy_random(guest, ARRAY_SIZE(relations));
	if (subject == VALUE || subject == RESULT)
		term.number = toy_random_value(guest);
	else if (subject == DURATION)
		term.number = (int64_t)(toy_random(guest, 12) * NS_PER_US);
	else
		term.number = (int64_t)toy_random(guest, 4);
	return term;
}

/* At a return, `cpu` is that of the return, which the log's `cpu` is not. */
static struct condition random_condition(struct toy_guest *guest, bool of_outcome)
{
	static const char *const names[SUBJECTS] = { "value", "(serial & 6)", "pid",	 "tid",
						     "cpu",   "ret",	      "duration" };
	struct condition condition = { .count = 1 + toy_random(guest, MOST_TERMS) };
	AUTO_BUFFER text = { 0 };

	buffer_printf(&text, "%.*s", (int)condition.count, "(((");
	for (size_t i = 0; i < condition.count; i++) {
		struct term *term = &condition.terms[i];
		enum subject subject = toy_random(guest, of_outcome ? CPU : RESULT);

		if (of_outcome && (!i || toy_random(guest, 2)))
			subject = RESULT + toy_random(guest, 2);
		*term = random_term(guest, subject);
		if (i) {
			term->joins_by_or = toy_random(guest, 2);
			buffer_puts(&text, term->joins_by_or ? " || " : " && ");
		}
		buffer_printf(&text, "%s %s %" PRId64 ")", names[subject],
			      relations[term->relation], term->number);
	}
	snprintf(condition.text, sizeof(condition.text), "%s", buffer_text(&text));
	return condition;
}

static void start(struct toy_guest *guest)
{
	vmm = toy_vmm_open(guest, (struct toy_vmm_options){ 0 });
}

static void finish(struct toy_guest *guest)
{
	assert_done(!toy_stop(vmm));
	toy_assert_untouched(guest);
	toy_vmm_close(vmm);
}

static unsigned int attach(const char *keys)
{
	unsigned int id = toy_attach(vmm, "{'functions': " TOY_WORKER_NAMES "%s}", keys);

	assert_done(id);
	return id;
}

static unsigned int attach_if(const struct condition *condition, const char *keys)
{
	unsigned int id = toy_attach(vmm, "{'functions': " TOY_WORKER_NAMES ", 'if': '%s'%s}",
				     condition->text, keys);

	assert_done(id);
	return id;
}

/* The same calls for the same seed. All that came before is forgotten. */
static void work(struct toy_guest *guest, uint64_t seed)
{
	vmm->events.count = guest->calls.count = 0;
	guest->costs = (struct toy_costs){ 0 };
	guest->random = seed;
	toy_work(guest, vmm, MOVES);
}

/* Detaches the tracer, whose events and counters must be just these. Returns its calls. */
static size_t assert_listed(unsigned int id, struct toy_wanted wanted)
{
	assert_done(!toy_detach(vmm, id));

	size_t listed = toy_assert_events(vmm, id, &wanted);
	struct tracer_counters counters = toy_summary(vmm, id);

	assert_int_equal(counters.hits, toy_count_calls(vmm->guest, wanted.roots));
	assert_int_equal(counters.delivered, listed);
	assert_int_equal(counters.lost + counters.in_flight + counters.missed_returns, 0);
	/* A site of two instructions may have been turned on a moment after the others. */
	assert_true(counters.complete || vmm->guest->flavour == TOY_RISCV64);
	return listed;
}

static void assert_counted(unsigned int id)
{
	assert_done(!toy_detach(vmm, id));
	for (enum toy_name function = 0; function < TOY_IRQ_ENTER; function++)
		assert_int_equal(toy_count_events(vmm, id, EVENT_AGGREGATE, function),
				 toy_count_calls(vmm->guest, TOY_SET(function)));
	assert_int_equal(toy_summary(vmm, id).delivered, toy_count_calls(vmm->guest, TOY_WORKERS));
}

/* The guest's own tracers make every step that would resume go on to them instead. */
static void maybe_share_sites(struct toy_guest *guest)
{
	enum toy_tracer wanted[TOY_TRACEABLE] = { 0 };

	for (size_t i = 0; i < TOY_TRACEABLE; i++)
		if (!toy_random(guest, 3))
			wanted[i] = toy_random(guest, TOY_TRACERS);
	toy_begin_update(guest, wanted);
	toy_run_alone(guest, 100 * NS_PER_MS);
}

static void a_count_in_the_guest_equals_one_of_records(struct toy_guest *guest)
{
	static const char *const ways[] = { ", 'count': true", ", 'count': true, 'via': 'ring'",
					    ", 'count': true, 'via': 'hypercall'" };
	uint64_t seed = guest->random;

	maybe_share_sites(guest);
	start(guest);
	for (size_t way = 0; way < ARRAY_SIZE(ways); way++) {
		unsigned int id = attach(ways[way]);

		work(guest, seed);

		const uint64_t costs[] = { guest->costs.counted, guest->costs.records,
					   guest->costs.hypercalls };

		assert_counted(id);
		for (size_t i = 0; i < ARRAY_SIZE(costs); i++)
			assert_int_equal(costs[i], i == way ? toy_summary(vmm, id).hits : 0);
	}
	finish(guest);
}

static void every_way_of_listing_gives_the_guests_log(struct toy_guest *guest)
{
	static const struct {
		const char *keys;
		bool waits;
	} ways[] = {
		{ "", false },
		{ ", 'limit': 1000000", false },
		{ ", 'show': 'value'", false },
		{ ", 'via': 'hypercall'", true },
		{ ", 'show': 'current->pid'", true },
	};
	uint64_t seed = guest->random;

	maybe_share_sites(guest);
	start(guest);
	for (size_t i = 0; i < 2 * ARRAY_SIZE(ways); i++) {
		struct toy_wanted wanted = { .roots = TOY_WORKERS | TOY_SET(TOY_TICK),
					     .returns = i % 2 };
		unsigned int id =
			toy_attach(vmm, "{'functions': ['vfs_*', 'k*', 'tp:tick']%s%s}",
				   ways[i / 2].keys, wanted.returns ? ", 'ret': true" : "");

		assert_done(id);
		work(guest, seed);
		assert_listed(id, wanted);
		assert_int_equal(guest->costs.hypercalls > 0, ways[i / 2].waits);
		assert_int_equal(guest->costs.wraps > 0, wanted.returns);
	}
	finish(guest);
}

/* A tracer of every call beside it leaves the condition to the host. */
static void compare_ways_of_testing(struct toy_guest *guest, bool of_outcome)
{
	struct condition condition = random_condition(guest, of_outcome);
	struct toy_wanted wanted = { .roots = TOY_WORKERS, .keeps = keeps, .whole = of_outcome };
	uint64_t seed = guest->random;

	judged = &condition;
	wanted.returns = of_outcome || toy_random(guest, 2);

	const char *keys = wanted.returns ? ", 'ret': true" : "";
	unsigned int id = attach_if(&condition, keys);

	/* Tasks stay on one CPU, for a call that the guest tests has only that of its return. */
	guest->pins_tasks = of_outcome;
	work(guest, seed);

	size_t listed = assert_listed(id, wanted);

	/* A duration near its bound is left to the host, as are mixed terms. */
	if (!of_outcome)
		assert_int_equal(guest->costs.records, listed * (1 + wanted.returns));
	else if (condition.count == 1 && condition.terms->subject == RESULT)
		assert_int_equal(guest->costs.records, listed);

	unsigned int beside = attach("");

	id = attach_if(&condition, keys);
	work(guest, seed);
	assert_int_equal(assert_listed(id, wanted), listed);
	assert_int_equal(guest->costs.counted, 0);
	assert_listed(beside, (struct toy_wanted){ .roots = TOY_WORKERS });

	id = attach_if(&condition, wanted.returns ? ", 'ret': true, 'via': 'hypercall'" :
						    ", 'via': 'hypercall'");
	work(guest, seed);
	assert_int_equal(assert_listed(id, wanted), listed);
}

static void a_condition_in_the_guest_equals_the_hosts(struct toy_guest *guest)
{
	maybe_share_sites(guest);
	start(guest);
	for (int i = 0; i < 5; i++)
		compare_ways_of_testing(guest, false);
	finish(guest);
}

static void a_test_of_the_outcome_in_the_guest_equals_the_hosts(struct toy_guest *guest)
{
	maybe_share_sites(guest);
	start(guest);
	for (int i = 0; i < 5; i++)
		compare_ways_of_testing(guest, true);
	finish(guest);
}

/* One graph of steps serves them all, and more conditions than it has room for are the host's. */
static void tracers_that_share_sites_each_get_their_own(struct toy_guest *guest)
{
	struct condition conditions[6];
	struct toy_wanted wanted[ARRAY_SIZE(conditions)];
	unsigned int ids[ARRAY_SIZE(conditions)];
	size_t count = 2 + toy_random(guest, ARRAY_SIZE(conditions) - 1);
	uint64_t outcomes = toy_random(guest, 3);

	maybe_share_sites(guest);
	start(guest);
	guest->pins_tasks = outcomes;

	unsigned int counter = toy_random(guest, 2) ? attach(", 'count': true") : 0;

	for (size_t i = 0; i < count; i++) {
		bool of_outcome = toy_random(guest, 2) < outcomes;

		conditions[i] = random_condition(guest, of_outcome);
		wanted[i] = (struct toy_wanted){ .roots = TOY_WORKERS,
						 .returns = of_outcome || toy_random(guest, 2),
						 .keeps = keeps,
						 .whole = of_outcome };
		ids[i] = attach_if(&conditions[i], wanted[i].returns ? ", 'ret': true" : "");
	}

	work(guest, guest->random);
	if (counter)
		assert_counted(counter);
	for (size_t i = 0; i < count; i++) {
		judged = &conditions[i];
		assert_listed(ids[i], wanted[i]);
	}
	finish(guest);
}

static void assert_handled(struct toy_guest *guest, unsigned int id)
{
	const struct toy_event *event = vmm->events.items, *end = event + vmm->events.count;
	size_t told = 0;

	for (size_t serial = 0; serial < guest->calls.count; serial++) {
		const struct toy_call *call = &guest->calls.items[serial];
		int32_t given = (int32_t)call->words[1];

		if (!(TOY_WORKERS & TOY_SET(call->function)))
			continue;
		assert_int_equal(call->value, given == 2 ? 4 : given);
		assert_int_equal(call->body, given == 3 ? TOY_NAMES : call->function);
		assert_true(given != 3 || call->result == -EIO);
		if (given % 2 == 0)
			continue;
		while (event < end && event->type != EVENT_CUSTOM)
			event++;
		assert_true(event < end);
		assert_int_equal(event->call.ts, call->entered_at);
		assert_int_equal(strtoull(event++->message, NULL, 10), serial);
		told++;
	}
	assert_int_equal(toy_count_events(vmm, id, EVENT_CUSTOM, TOY_NAMES), told);
	assert_int_equal(toy_summary(vmm, id).delivered, toy_count_calls(guest, TOY_WORKERS));
}

static void a_lone_handler_equals_one_that_shares_its_sites(struct toy_guest *guest)
{
	static const char *const others[] = { NULL, ", 'count': true", ", 'ret': true" };
	uint64_t seed = guest->random;

	start(guest);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		unsigned int other = others[i] ? attach(others[i]) : 0;
		unsigned int id = attach(", 'handler': '" HANDLERS "/odd.so'");

		work(guest, seed);
		assert_done(!toy_detach(vmm, id));
		assert_handled(guest, id);
		if (i == 1)
			assert_counted(other);
		else if (other)
			assert_listed(other, (struct toy_wanted){ TOY_WORKERS, .returns = true });
	}
	finish(guest);
}

/* A jump in the site where that can be, a step beside another tracer, and the host's word. */
static void every_way_of_redirecting_runs_the_other_function(struct toy_guest *guest)
{
	start(guest);
	for (int way = 0; way < 3; way++) {
		unsigned int other = way == 1 ? attach(", 'count': true") : 0;
		unsigned int id =
			toy_attach(vmm, "{'functions': 'vfs_read', 'redirect': 'kfree'%s}",
				   way == 2 ? ", 'if': 'value != 0'" : "");

		work(guest, guest->random);
		assert_done(id && !toy_detach(vmm, id));
		assert_int_equal(guest->costs.hypercalls > 0, way == 2);
		for (size_t i = 0; i < guest->calls.count; i++) {
			const struct toy_call *call = &guest->calls.items[i];
			bool turned = call->function == TOY_VFS_READ && (way < 2 || call->value);

			assert_int_equal(call->body, turned ? TOY_KFREE : call->function);
		}
		if (other)
			assert_counted(other);
	}
	finish(guest);
}

int main(int count, char **arguments)
{
	static const struct toy_test tests[] = {
		TOY_TEST(a_count_in_the_guest_equals_one_of_records, 2),
		TOY_TEST(every_way_of_listing_gives_the_guests_log, 2),
		TOY_TEST(a_condition_in_the_guest_equals_the_hosts, 4),
		TOY_TEST(a_test_of_the_outcome_in_the_guest_equals_the_hosts, 4),
		TOY_TEST(tracers_that_share_sites_each_get_their_own, 10),
		TOY_TEST(a_lone_handler_equals_one_that_shares_its_sites, 1),
		TOY_TEST(every_way_of_redirecting_runs_the_other_function, 1),
	};

	return toy_run_tests(tests, ARRAY_SIZE(tests), arguments[1]);
}
