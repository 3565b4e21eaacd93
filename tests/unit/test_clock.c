/* Which of the guest's clock samples change the counter's rate. A tick is nominally 1 ns. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/trace/clock.h"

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

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(time_that_the_guest_lost_or_gained_is_no_rate),
		cmocka_unit_test(a_rate_that_repeats_corrects_the_nominal_one),
		cmocka_unit_test(the_nominal_rate_comes_back_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
