/* Guests that do not answer at once, and changes that overlap with each other or with calls. */
#include "tests/support/toy_oracle.h"
#include "tests/support/toy_trials.h"

#define READS "{'functions': 'vfs_read', 'ret': true}"
#define EVERYTHING "{'functions': ['*', 'tp:*'], 'ret': true}"

static const struct toy_wanted reads = { TOY_SET(TOY_VFS_READ), .returns = true };
static struct toy_vmm *vmm;

static void start(struct toy_guest *guest)
{
	vmm = toy_vmm_open(guest, (struct toy_vmm_options){ 0 });
}

static void finish(struct toy_guest *guest)
{
	assert_done(!toy_stop(vmm));
	toy_vmm_close(vmm);
	toy_run_alone(guest, 50 * NS_PER_MS);
	toy_assert_untouched(guest);
	assert_false(toy_expects_host(guest));
}

static void assert_traces_reads(struct toy_guest *guest, unsigned int id)
{
	assert_done(id);
	toy_flush(vmm);
	vmm->events.count = guest->calls.count = 0;
	toy_work(guest, vmm, 200);
	assert_done(!toy_detach(vmm, id));
	assert_true(toy_assert_events(vmm, id, &reads) > 0);
}

static void a_launched_guest_waits_at_the_gate_for_its_tracers(struct toy_guest *guest)
{
	vmm = toy_vmm_open(guest, (struct toy_vmm_options){ .reach = TOY_LAUNCHED });

	unsigned int id = toy_attach(vmm, READS), gone = toy_attach(vmm, EVERYTHING);

	assert_done(id && gone && !toy_detach(vmm, gone) && !toy_run(vmm, NS_PER_SECOND));
	assert_int_equal(guest->life, TOY_AT_GATE);
	assert_done(!toy_release(vmm));
	while (guest->life != TOY_RUNNING && guest->ns < 10 * NS_PER_SECOND)
		toy_pass(guest, NS_PER_MS);
	assert_int_equal(guest->life, TOY_RUNNING);
	assert_traces_reads(guest, id);
	assert_true(toy_summary(vmm, id).complete);
	toy_assert_untouched(guest);
	toy_vmm_close(vmm);
}

static void a_stopped_guest_gets_its_tracer_when_it_runs(struct toy_guest *guest)
{
	start(guest);
	guest->held_until = TOY_FOR_EVER;

	unsigned int id = toy_attach(vmm, READS);

	assert_int_equal(toy_count_notices(vmm, "waiting"), 1);
	assert_done(!toy_run(vmm, 100 * NS_PER_SECOND));
	guest->held_until = 0;
	assert_done(!toy_run(vmm, NS_PER_SECOND));
	assert_traces_reads(guest, id);
	finish(guest);
}

static void a_hung_guest_refuses_a_tracer_until_it_recovers(struct toy_guest *guest)
{
	start(guest);
	guest->hung_until = TOY_FOR_EVER;
	assert_int_equal(toy_attach(vmm, READS), 0);
	assert_int_equal(error_kind(), ERROR_STUCK);
	guest->hung_until = 0;
	assert_done(!toy_run(vmm, 2 * NS_PER_SECOND));
	assert_traces_reads(guest, toy_attach(vmm, READS));
	finish(guest);
}

static void a_change_waits_for_a_debugger_to_leave(struct toy_guest *guest)
{
	start(guest);
	if (toy_random(guest, 2))
		assert_done(toy_attach(vmm, "{'functions': 'kfree', 'count': true}"));
	guest->debugged_until = now_ns() + 10 * NS_PER_SECOND;

	unsigned int id = toy_attach(vmm, READS);

	assert_true(now_ns() > guest->debugged_until);
	assert_traces_reads(guest, id);
	guest->debugged_until = now_ns() + 10 * NS_PER_SECOND;
	finish(guest);
}

static void a_debugger_that_stays_leaves_the_guest_to_a_cleanup(struct toy_guest *guest)
{
	start(guest);

	unsigned int id = toy_attach(vmm, READS);

	toy_call(guest, TOY_VFS_READ, 0, 0);
	guest->debugged_until = TOY_FOR_EVER;
	assert_int_equal(toy_stop(vmm), -1);
	assert_non_null(strstr(error_text(), "--cleanup"));
	assert_int_equal(toy_summary(vmm, id).delivered, 1);
	toy_vmm_close(vmm);
	guest->debugged_until = 0;
	start(guest);
	assert_true(toy_cleanup(vmm) > 0);
	finish(guest);
}

static void a_stop_at_any_step_of_an_attach_restores_the_guest(struct toy_guest *guest)
{
	bool was_attached = false;

	for (size_t steps = 0; !was_attached; steps += 1 + steps / 10) {
		guest = toy_start_again();
		guest->most_delay = NS_PER_MS;
		start(guest);
		assert_done(toy_ask(vmm, EVERYTHING) && toy_ask(vmm, READS));
		for (size_t i = 0; i < steps; i++) {
			assert_done(!toy_run(vmm, 0));
			toy_pass(guest, PROGRESS_POLL_NS);
		}
		toy_call(guest, TOY_TICK, 0, 0);
		assert_done(!toy_stop(vmm));
		was_attached = toy_count_events(vmm, 2, EVENT_SUMMARY, TOY_NAMES);
		finish(guest);
		assert_true(steps < 10000 && (steps || !was_attached));
	}
}

static void queued_tracers_get_their_turns(struct toy_guest *guest)
{
	start(guest);

	const struct tracer_info *first = toy_ask(vmm, READS);
	const struct tracer_info *unfit = toy_ask(vmm, "{'functions': 'vfs_raed'}");
	const struct tracer_info *last = toy_ask(vmm, READS);

	assert_int_equal(toy_await(vmm, last), 2);
	assert_int_equal(toy_await(vmm, unfit), 0);
	assert_int_equal(error_kind(), ERROR_NOT_FOUND);
	assert_int_equal(toy_await(vmm, first), 1);
	assert_traces_reads(guest, 2);
	finish(guest);
}

static void make_a_call(struct toy_guest *guest)
{
	toy_switch(guest, 1, toy_random(guest, TOY_CPUS));
	toy_call(guest, toy_random(guest, 2) ? TOY_VFS_READ : TOY_KFREE, toy_random_value(guest),
		 toy_random_value(guest));
}

/* The guest makes calls between any two of the engine's moves, as its sites change their paths. */
static void a_tracer_misses_nothing_while_others_come_and_go(struct toy_guest *guest)
{
	static const char *const kinds[] = { "'count': true", "'ret': true", "'if': 'value > 0'",
					     "'if': 'ret < 0'", "'graph': '*'" };
	unsigned int others[2] = { 0 };

	start(guest);

	unsigned int lister = toy_attach(vmm, READS);
	unsigned int counter = toy_attach(vmm, "{'functions': 'kfree', 'count': true}");

	guest->never_asks = true;
	guest->meanwhile = make_a_call;
	for (int i = 0; i < 20; i++) {
		unsigned int *other = &others[toy_random(guest, ARRAY_SIZE(others))];

		if (*other)
			assert_done(!toy_detach(vmm, *other));
		*other = *other ? 0 :
				  toy_attach(vmm, "{'functions': ['vfs_read', 'kfree'], %s}",
					     kinds[toy_random(guest, ARRAY_SIZE(kinds))]);
	}
	guest->meanwhile = NULL;
	assert_done(!toy_stop(vmm));
	assert_true(toy_assert_events(vmm, lister, &reads) > 5);
	assert_int_equal(toy_summary(vmm, counter).delivered,
			 toy_count_calls(guest, TOY_SET(TOY_KFREE)));
	for (unsigned int id = counter + 1; toy_count_events(vmm, id, EVENT_SUMMARY, TOY_NAMES);
	     id++)
		toy_assert_each_event(vmm, id);
	finish(guest);
}

static void a_restart_waits_until_all_has_been_read(struct toy_guest *guest)
{
	start(guest);

	unsigned int id = toy_attach(vmm, READS);

	toy_work(guest, NULL, 200);
	toy_call(guest, TOY_MACHINE_RESTART, 0, 0);
	assert_true(toy_expects_host(guest));
	assert_done(!toy_run(vmm, 0));
	toy_assert_events(vmm, id, &reads);
	assert_done(!toy_run(vmm, 0));
	assert_true(vmm->kernel_gone);
	assert_false(toy_expects_host(guest));

	uint64_t writes = vmm->machine->writes;

	assert_done(!toy_stop(vmm));
	assert_int_equal(vmm->machine->writes, writes);
	toy_summary(vmm, id);
	toy_vmm_close(vmm);
}

int main(int count, char **arguments)
{
	static const struct toy_test tests[] = {
		TOY_TEST(a_launched_guest_waits_at_the_gate_for_its_tracers, 1),
		TOY_TEST(a_stopped_guest_gets_its_tracer_when_it_runs, 1),
		TOY_TEST(a_hung_guest_refuses_a_tracer_until_it_recovers, 1),
		TOY_TEST(a_change_waits_for_a_debugger_to_leave, 2),
		TOY_TEST(a_debugger_that_stays_leaves_the_guest_to_a_cleanup, 1),
		TOY_TEST(a_stop_at_any_step_of_an_attach_restores_the_guest, 1),
		TOY_TEST(queued_tracers_get_their_turns, 1),
		TOY_TEST(a_tracer_misses_nothing_while_others_come_and_go, 4),
		TOY_TEST(a_restart_waits_until_all_has_been_read, 1),
	};

	return toy_run_tests(tests, ARRAY_SIZE(tests), arguments[1]);
}
