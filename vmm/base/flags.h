/* Command lines, as vmm and vmmctl read them. Every error here is ERROR_USAGE. */
#pragma once

#include "proto/spec.h"
#include "vmm/base/buffer.h"
#include "vmm/base/nearest.h"
#include "vmm/base/util.h"

/* Start with { .rest = argv + 1 }. */
struct flags {
	char *const *rest;
	const char *word; /* the present argument, whole */
	char name[64]; /* its flag without "=VALUE"; "" if it is no flag */
	const char *attached; /* what follows the "=", or NULL */
};

struct flags_tracers {
	VECTOR(struct spec) list;
};

/* Moves to the next argument. False at the end. */
bool flags_next(struct flags *flags);
bool flags_is(const struct flags *flags, const char *name);

/* The present flag's value, attached or from the next argument. NULL if it is missing. */
const char *flags_value(struct flags *flags);
int flags_no_value(const struct flags *flags);

/* Fails for the present argument. `nearest` holds the caller's flags; the tracer's are added. */
int flags_unknown(const struct flags *flags, struct nearest *nearest);

/* As spec_set(), but a list may also be @FILE: its lines, less their # comments. */
int flags_set(struct spec *spec, const struct spec_field *field, const char *value);

/* Appends the words of a file, each with a NUL. Lines are as in a list, split as by a shell. */
int flags_read_words(const char *path, struct buffer *words);

/* Takes --trace or a flag that belongs to the last one. Returns 1, 0 for another flag, or -1. */
int flags_tracer(struct flags *flags, struct flags_tracers *tracers);
int flags_tracers_finish(struct flags_tracers *tracers);
void flags_tracers_free(struct flags_tracers *tracers);

/* The index of `text` among the words of `choices`, which is like "wait|drop", or -1. */
int flags_choice(const char *flag, const char *text, const char *choices);
int flags_number(const char *flag, const char *text, uint64_t least, uint64_t most, uint64_t *out);

/* Bytes, above 0: 4096, 64k, 64 MB, 1.5GiB. Every unit is a power of 1024. */
int flags_size(const char *flag, const char *text, uint64_t *out);

/* Nanoseconds, above 0: 500ms, 1.5s, 10 min, 1h30m. A bare number is seconds. */
int flags_time(const char *flag, const char *text, uint64_t *out);
