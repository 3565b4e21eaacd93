/* The periodic jobs of a run: tables, flushing, and the progress line. */
#pragma once

#include "vmm/run/ending.h"
#include "vmm/run/options.h"

/* Start with the first five members set. */
struct chores {
	const struct options *options;
	const struct served *served;
	struct ending *ending;
	uint64_t began_at;
	bool shows_progress;

	/* When each is next due: */
	uint64_t tables_at;
	uint64_t flush_at;
	uint64_t progress_at;
};

/* Once the tracers are armed. */
void chores_start(struct chores *chores);
void chores_do(struct chores *chores, bool idle);
void chores_flush(struct chores *chores);

/* Now and then. For NULL, the line has the tracers' counters. */
void chores_show_progress(struct chores *chores, const char *activity);
