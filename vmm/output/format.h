/* What an output format is. A new one is a file that defines this, and a row in output.c. */
#pragma once

#include "vmm/output/file.h"
#include "vmm/output/output.h"
#include "vmm/output/record.h"
#include "vmm/output/undertaker.h"

/* Small enough to stay in the cache, large enough to hide the system call. */
#define WRITE_AT (128 << 10)

struct format {
	const char *name;
	const char *endings[3];
	bool binary; /* not for a terminal */
	bool live; /* shows the present, so the flight recorder does not stand before it */

	/* Called at the start of the run. The file and the options outlive the state. */
	void *(*create)(struct output_file *file, const struct output_options *options);
	void (*destroy)(void *state);

	/* Appends to the file's pending bytes; or, with `write_whole`, marks the file stale. */
	void (*send)(void *state, const struct record *record);

	/* The rest are optional. */

	/* Appends what it has held back for long enough, or all of it. */
	void (*release)(void *state, bool everything);
	/* Takes a tracer's present counters. */
	void (*update)(void *state, const struct tracer_info *tracer);
	/* Takes whether there is a guest to trace, even before EVENT_START. */
	void (*guest)(void *state, bool up);
	/* With `guest`: how the file ends with a guest, and without. */
	struct file_endings endings_of_file;
	/* Writes the file from its first byte. After `last`, only `destroy` is called. */
	void (*write_whole)(void *state, bool last);
	/* About how many bytes that would be. Without this, the file is always kept fresh. */
	uint64_t (*whole_size)(const void *state);
};

extern const struct format format_text, format_jsonl, format_perfetto, format_tracedat,
	format_folded, format_openmetrics;

/* Keeps time rising in a format that has one axis, although a new kernel's clock starts again. */
struct timeline {
	uint64_t shift;
	uint64_t latest;
	unsigned int boots; /* that have ended */
};

static inline uint64_t timeline_place(struct timeline *timeline, uint64_t ts)
{
	ts += timeline->shift;
	timeline->latest = MAX(timeline->latest, ts);
	return ts;
}

/* For an event that is not a call, which may come without a time. */
static inline uint64_t timeline_place_note(struct timeline *timeline, uint64_t ts)
{
	return ts ? timeline_place(timeline, ts) : timeline->latest;
}

static inline void timeline_retire(struct timeline *timeline)
{
	timeline->shift = (timeline->latest / NS_PER_SECOND + 1) * NS_PER_SECOND;
	timeline->boots++;
}
