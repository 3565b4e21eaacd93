/* Runs one tool's programs, one at a time, on whichever thread has a hit. */
#pragma once

#include "vmm/bpf/firing.h"

void runner_prepare(struct runner *runner, const struct kernel *kernel,
		    const struct likeness *likeness, bool allow_writes);
void runner_free(struct runner *runner);

/* All below need the lock. */

/* With the context that the firing's point gives. */
void runner_fire(struct firing *firing);

/* With another. False if the program has failed. */
bool runner_run(struct firing *firing, const void *context, size_t size, uint64_t *result);

/* Keeps the first reason why the tool's answer would be wrong. */
void runner_fail(struct runner *runner, const char *format, ...) PRINTF_LIKE(2, 3);

struct loaded *loaded_hold(struct loaded *loaded);
void loaded_release(struct loaded *loaded);
