#include "tests/support/toy_trials.h"

#include <inttypes.h>
#include <stdio.h>

static struct toy_guest *guest;
static uint64_t seed;

struct toy_guest *toy_start_again(void)
{
	if (guest)
		toy_guest_destroy(guest);
	return guest = toy_guest_create(seed % TOY_FLAVOURS, seed);
}

static void run_trials(void **state)
{
	const struct toy_test *test = *state;
	const char *chosen = getenv("EXOTRACE_SEEDS");
	uint64_t first = 0, last = test->rounds * TOY_FLAVOURS - 1;
	char *end;

	if (chosen) {
		first = strtoull(chosen, &end, 10);
		last = *end == '-' ? strtoull(end + 1, NULL, 10) : first;
	}
	assert_true(first <= last);
	for (seed = first; seed <= last; seed++)
		test->trial(toy_start_again());
	toy_guest_destroy(guest);
	guest = NULL;
}

/* Only a trial that has failed leaves its guest behind. */
static int name_seed(void **state)
{
	if (!guest)
		return 0;
	print_error("EXOTRACE_SEEDS=%" PRIu64 " repeats this failure, on %s%s\n", seed,
		    guest->toy->machine.arch->name,
		    guest->toy->options.literals ? " with literals" : "");
	toy_guest_destroy(guest);
	guest = NULL;
	return 0;
}

int toy_run_tests(const struct toy_test *tests, size_t count, const char *pattern)
{
	struct CMUnitTest units[count];

	for (size_t i = 0; i < count; i++)
		units[i] = (struct CMUnitTest){ tests[i].name, run_trials, NULL, name_seed,
						(void *)&tests[i] };
	if (pattern)
		cmocka_set_test_filter(pattern);
	return _cmocka_run_group_tests("tests", units, count, NULL, NULL);
}
