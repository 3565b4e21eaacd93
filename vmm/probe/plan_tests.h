/* The planner's steps that test a call, count it, or say what to read for it. */
#pragma once

#include "vmm/probe/setup.h"

struct planner {
	struct setup *setup;
	const struct site *site;
	struct needs needs;
	unsigned int words;
	gva_t resume;
	gva_t count_resume;
	gva_t finish;
	gva_t copy_step;
};

static inline gva_t step(struct planner *planner, unsigned int code, gva_t next, gva_t other,
			 uint64_t low)
{
	return steps_get(
		&planner->setup->steps,
		(struct exo_step){ .code = code, .next = next, .other = other, .low = low });
}

/* Of the task's own struct, a string with a limit is copied whole. */
static inline bool fetch_is_own(const struct fetch *fetch, const struct readers *readers)
{
	return fetch->from == EXO_FROM_TASK && fetch->size <= 64 &&
	       fetch->offset < readers->task_size &&
	       fetch->offset + fetch->size + sizeof(uint64_t) <= readers->task_size;
}

/* Each returns the first of its steps. */
gva_t plan_filter(struct planner *planner, const struct filter *filter, gva_t accept, gva_t reject);

/* `counter` is an offset in struct exo_counters. */
gva_t plan_count(struct planner *planner, size_t counter, gva_t next);

/* 0 for none. */
gva_t plan_fetches(struct planner *planner, const struct fetch *fetches, size_t count, gva_t doubt);
