/*
 * Seeded tests of the engine. Each trial gets a new toy guest, whose flavour and chances follow
 * from its seed. A failure prints the seed. EXOTRACE_SEEDS=N or FIRST-LAST chooses others, and the
 * program's argument, if any, is a pattern for the names of the tests to run.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "tests/support/toy_vmm.h"
#include "vmm/base/error.h"

#include <cmocka.h>

struct toy_test {
	const char *name;
	void (*trial)(struct toy_guest *guest);
	unsigned int rounds; /* each has one trial of every flavour */
};

#define TOY_TEST(trial, rounds) { #trial, trial, rounds }

int toy_run_tests(const struct toy_test *tests, size_t count, const char *pattern);

/* Replaces the trial's guest with one that is as that was at first. */
struct toy_guest *toy_start_again(void);

/* For a call of the engine, whose error it shows. */
#define assert_done(result)                                        \
	do {                                                       \
		if (!(result))                                     \
			fail_msg("%s: %s", #result, error_text()); \
	} while (0)
