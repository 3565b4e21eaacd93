/* The ways in which a trace can fall short. Every output shows each row of this table. */
#pragma once

#include "vmm/trace/event.h"

struct gap_kind {
	const char *key; /* in JSON, and the member of struct tracer_counters */
	size_t offset;
	const char *words; /* in text: behind a count, or before a time */
	const char *frame; /* in folded stacks */
	const char *metric;
	const char *help;
	bool is_time; /* in nanoseconds */
};

/* Ends with a row of zeros. */
extern const struct gap_kind gap_kinds[];

// NOLINTNEXTLINE(bugprone-macro-parentheses): a name to declare
#define for_each_gap_kind(kind) for (const struct gap_kind *kind = gap_kinds; kind->key; kind++)

static inline uint64_t gap_size(const struct gap_kind *kind, const struct tracer_counters *counters)
{
	return *(const uint64_t *)((const char *)counters + kind->offset);
}

bool gaps_exist(const struct tracer_counters *counters);
