/* Which of the guest's clock samples change the counter's rate. A tick is nominally 1 ns. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/probe/clock.h"

/* A second's worth of ticks, in which the guest's clock moves on by `ms`. */
static void pass(struct guest_clock *clock, uint64_t ms)
{
	clock_sample(clock, clock->counter + NS_PER_SECOND, clock->ns + ms * NS_PER_MS);
}

static uint64_t ms_for_a_second(const struct guest_clock *clock)
{
	return (clock_between(clock, 0, NS_PER_SECOND) + NS_PER_MS / 2) / NS_PER_MS;
}

static void time_that_the_guest_lost_or_gained_is_no_rate(void **state)
{
	static const uint64_t intervals[] = { 930, 1000, 1060, 990, 1000, 500, 500, 0, 0 };
	struct guest_clock clock;

	(void)state;
	clock_start(&clock, NS_PER_SECOND, false, 0, 0);
	for (size_t i = 0; i < ARRAY_SIZE(intervals); i++) {
		pass(&clock, intervals[i]);
		assert_int_equal(ms_for_a_second(&clock), 1000);
	}
}

static void a_rate_that_repeats_corrects_the_nominal_one(void **state)
{
	struct guest_clock clock;

	(void)state;
	clock_start(&clock, NS_PER_SECOND, false, 0, 0);
	pass(&clock, 970);
	pass(&clock, 970);
	assert_int_equal(ms_for_a_second(&clock), 970);
	pass(&clock, 900);
	assert_int_equal(ms_for_a_second(&clock), 970);
}

static void the_nominal_rate_comes_back_at_once(void **state)
{
	struct guest_clock clock;

	(void)state;
	clock_start(&clock, NS_PER_SECOND, false, 0, 0);
	pass(&clock, 930);
	pass(&clock, 930);
	pass(&clock, 999);
	assert_int_equal(ms_for_a_second(&clock), 999);
}

#define MS NS_PER_MS

/* A call from tick 100 ms on, in which the guest is stopped for 15 s after 300 ms. */
static uint64_t enter_and_stop(struct guest_clock *clock)
{
	clock_start(clock, NS_PER_SECOND, false, 0, 0);

	uint64_t entry = clock_time(clock, 100 * MS);

	clock_time(clock, 400 * MS);
	clock_note_stop(clock, true);
	return entry;
}

static void assert_call_took(struct guest_clock *clock, uint64_t entry, uint64_t counter,
			     uint64_t ns)
{
	assert_int_equal(clock_time(clock, counter) - entry, ns);
	assert_int_equal(clock_duration(clock, 100 * MS, counter), ns);
	assert_int_equal(clock_await_duration(clock, 100 * MS, counter), ns);
}

static void a_stop_is_in_neither_times_nor_durations(void **state)
{
	struct guest_clock clock;
	uint64_t entry = enter_and_stop(&clock);

	clock_sample(&clock, 16000 * MS, 1000 * MS);
	assert_call_took(&clock, entry, 16100 * MS, 1000 * MS);
	assert_int_equal(clock_duration(&clock, 16000 * MS, 16100 * MS), 100 * MS);
	assert_int_equal(clock_duration(&clock, 100 * MS, 400 * MS), 300 * MS);
}

static void a_record_that_the_stop_cut_in_two_does_not_run_ahead(void **state)
{
	struct guest_clock clock;
	uint64_t entry = enter_and_stop(&clock);

	assert_call_took(&clock, entry, 15400 * MS, 300 * MS);
	clock_sample(&clock, 15401 * MS, 401 * MS);
	assert_call_took(&clock, entry, 16100 * MS, 1000 * MS);
}

/* As with the TSC for a clock source. */
static void a_stop_that_the_guests_clock_counts_is_in_both(void **state)
{
	struct guest_clock clock;
	uint64_t entry = enter_and_stop(&clock);

	clock_time(&clock, 15400 * MS);
	clock_sample(&clock, 15401 * MS, 15401 * MS);
	assert_call_took(&clock, entry, 16100 * MS, 16000 * MS);
}

static void a_hypercall_that_gets_no_sample_is_still_answered(void **state)
{
	struct guest_clock clock;

	enter_and_stop(&clock);
	assert_int_equal(clock_await_duration(&clock, 100 * MS, 400 * MS), 300 * MS);
}

static void a_call_outlasts_any_number_of_stops(void **state)
{
	struct guest_clock clock;
	uint64_t entry = enter_and_stop(&clock), stops = 4 * CLOCK_MOST_SKIPS;

	for (uint64_t i = 1; i <= stops; i++)
		clock_sample(&clock, (400 + 1001 * i) * MS, (400 + 1000 * i) * MS);
	assert_call_took(&clock, entry, (400 + 1001 * stops) * MS, (300 + 1000 * stops) * MS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(time_that_the_guest_lost_or_gained_is_no_rate),
		cmocka_unit_test(a_rate_that_repeats_corrects_the_nominal_one),
		cmocka_unit_test(the_nominal_rate_comes_back_at_once),
		cmocka_unit_test(a_stop_is_in_neither_times_nor_durations),
		cmocka_unit_test(a_record_that_the_stop_cut_in_two_does_not_run_ahead),
		cmocka_unit_test(a_stop_that_the_guests_clock_counts_is_in_both),
		cmocka_unit_test(a_hypercall_that_gets_no_sample_is_still_answered),
		cmocka_unit_test(a_call_outlasts_any_number_of_stops),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
