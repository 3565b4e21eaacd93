/* The rings: records come in the order of time, and each one that does not come is counted. */
#include "tests/support/toy_oracle.h"
#include "tests/support/toy_trials.h"

#define SMALL_RING 8192
#define CALLS_TO_FILL_IT (SMALL_RING / EXO_RECORD_SHORT)

static struct toy_vmm *vmm;

static unsigned int start(struct toy_guest *guest, struct toy_vmm_options options, bool returns)
{
	options.ring_size = SMALL_RING;
	vmm = toy_vmm_open(guest, options);

	unsigned int id = toy_attach(vmm, "{'functions': " TOY_WORKER_NAMES ", 'ret': %s}",
				     returns ? "true" : "false");

	assert_done(id && !toy_release(vmm));
	return id;
}

static struct tracer_counters stop(unsigned int id)
{
	assert_done(!toy_stop(vmm));
	return toy_summary(vmm, id);
}

static size_t count(unsigned int id, enum event_type type)
{
	return toy_count_events(vmm, id, type, TOY_NAMES);
}

static void assert_in_order(void)
{
	uint64_t last = 0;

	for (size_t i = 0; i < vmm->events.count; i++) {
		const struct toy_event *event = &vmm->events.items[i];

		if (event->type != EVENT_ENTRY && event->type != EVENT_RETURN)
			continue;
		assert_true(event->call.ts > last);
		last = event->call.ts;
	}
}

/* Records of several sizes meet the ring's end at every offset, mapped or not. */
static void a_guest_that_waits_for_room_loses_nothing(struct toy_guest *guest)
{
	const struct toy_vmm_options options = { toy_random(guest, 2), .wait_when_full = true };
	const struct toy_wanted wanted = { TOY_WORKERS, .returns = toy_random(guest, 2) };
	unsigned int id = start(guest, options, wanted.returns);

	toy_work(guest, NULL, 3000);
	assert_true(guest->costs.records > 4 * CALLS_TO_FILL_IT);
	assert_int_equal(stop(id).lost, 0);
	toy_assert_events(vmm, id, &wanted);
	toy_vmm_close(vmm);
}

static void what_finds_no_room_is_counted(struct toy_guest *guest)
{
	bool returns = toy_random(guest, 2);
	unsigned int id = start(guest, (struct toy_vmm_options){ 0 }, returns);

	for (int i = 0; i < 3; i++) {
		toy_work(guest, NULL, 800);
		toy_work(guest, vmm, 100);
	}

	struct tracer_counters counters = stop(id);

	assert_int_equal(counters.hits, toy_count_calls(guest, TOY_WORKERS));
	assert_true(counters.lost > 0 && counters.delivered > CALLS_TO_FILL_IT);
	assert_false(counters.complete);
	assert_int_equal(count(id, EVENT_ENTRY), counters.delivered);
	assert_int_equal(counters.in_flight, 0);
	assert_int_equal(count(id, EVENT_RETURN) + counters.missed_returns,
			 returns ? counters.delivered : 0);
	assert_int_equal(counters.lost + counters.missed_returns, guest->costs.lost);
	toy_assert_each_event(vmm, id);
	assert_in_order();
	toy_vmm_close(vmm);
}

static void hypercalls_are_merged_with_records(struct toy_guest *guest)
{
	vmm = toy_vmm_open(guest, (struct toy_vmm_options){ 0 });

	unsigned int records = toy_attach(vmm, "{'functions': 'vfs_*', 'ret': true}");
	unsigned int asks = toy_attach(vmm, "{'functions': 'k*', 'ret': true, 'via': 'hypercall'}");

	assert_done(records && asks);
	toy_work(guest, vmm, 400);
	assert_true(guest->costs.records > 0 && guest->costs.hypercalls > 0);
	stop(records);
	toy_assert_events(vmm, records, &(struct toy_wanted){ TOY_VFS, .returns = true });
	toy_assert_events(vmm, asks,
			  &(struct toy_wanted){ TOY_WORKERS & ~TOY_VFS, .returns = true });
	assert_in_order();
	toy_vmm_close(vmm);
}

/* CPU 0 has the earlier call, and has not finished its record when CPU 1 has. */
static unsigned int stall_one_cpu(struct toy_guest *guest)
{
	unsigned int id = start(guest, (struct toy_vmm_options){ 0 }, false);

	toy_switch(guest, 1, 0);
	toy_stall_in_record(guest, 0);
	toy_call(guest, TOY_VFS_READ, 0, 0);
	toy_switch(guest, 2, 1);
	toy_call(guest, TOY_VFS_WRITE, 0, 0);
	return id;
}

static void a_record_that_is_being_written_is_waited_for(struct toy_guest *guest)
{
	unsigned int id = stall_one_cpu(guest);

	assert_done(!toy_run(vmm, 20 * NS_PER_MS));
	assert_int_equal(count(id, EVENT_ENTRY), 0);
	toy_finish_record(guest, 0);
	assert_done(!toy_run(vmm, 0));
	toy_assert_events(vmm, id, &(struct toy_wanted){ .roots = TOY_WORKERS });
	toy_vmm_close(vmm);
}

static void a_cpu_that_is_stuck_in_a_record_holds_no_other_back_for_good(struct toy_guest *guest)
{
	unsigned int id = stall_one_cpu(guest);

	assert_done(!toy_run(vmm, NS_PER_SECOND));
	assert_int_equal(toy_count_events(vmm, id, EVENT_ENTRY, TOY_VFS_WRITE), 1);
	toy_finish_record(guest, 0);
	assert_int_equal(stop(id).delivered, 2);
	toy_vmm_close(vmm);
}

static void nonsense_in_a_ring_is_reported_and_passed(struct toy_guest *guest)
{
	unsigned int id = start(guest, (struct toy_vmm_options){ 0 }, false);

	toy_call(guest, TOY_VFS_READ, 0, 0);
	toy_record_nonsense(guest);
	assert_done(!toy_run(vmm, 0));
	toy_call(guest, TOY_VFS_WRITE, 0, 0);

	struct tracer_counters counters = stop(id);

	assert_int_equal(toy_count_notices(vmm, "damaged"), 1);
	assert_true(counters.damaged && !counters.complete);
	toy_assert_events(vmm, id, &(struct toy_wanted){ .roots = TOY_WORKERS });
	toy_vmm_close(vmm);
}

int main(int count, char **arguments)
{
	static const struct toy_test tests[] = {
		TOY_TEST(a_guest_that_waits_for_room_loses_nothing, 3),
		TOY_TEST(what_finds_no_room_is_counted, 3),
		TOY_TEST(hypercalls_are_merged_with_records, 2),
		TOY_TEST(a_record_that_is_being_written_is_waited_for, 1),
		TOY_TEST(a_cpu_that_is_stuck_in_a_record_holds_no_other_back_for_good, 1),
		TOY_TEST(nonsense_in_a_ring_is_reported_and_passed, 1),
	};

	return toy_run_tests(tests, ARRAY_SIZE(tests), arguments[1]);
}
