/* The patterns of --trace, --exclude, --graph and --list, matched against a kernel's sites. */
#pragma once

#include "proto/probe.h"
#include "vmm/probe/table.h"

struct pattern {
	const char *text;
	struct probe probe;
	char module[PROBE_NAME_SIZE]; /* its scope, as the kernel would spell a module */
	size_t fixed; /* characters of its name before the first that is special */
};

/* A text that is no pattern matches nothing. */
struct pattern pattern_parse(const char *text);

/*
 * Sets `bit` in marks[function.index] for each site that matches, and returns their number.
 * Call pattern_prepare() before sizing `marks` by the table. With NULL for `marks`, it only counts.
 */
int pattern_prepare(struct table *table, const char *text);
size_t pattern_mark(const struct table *table, const char *text, uint8_t *marks, uint8_t bit);

/* `module` is NULL for the core kernel. */
bool pattern_in_module(const struct pattern *pattern, const char *module);

/* Does it name a module that is not loaded, so that it may match later? */
bool pattern_awaits_module(const struct table *table, const char *text);

/* Does it name a loaded module that has no function of such a name? */
bool pattern_misses_module(const struct table *table, const char *text);

/* pattern_hints.c */

/* Sets the error for a pattern that matches nothing, with the nearest names. May grow the table. */
int pattern_fail(struct table *table, const char *text);

/* For a SCOPE:NAME that matches, and could have been meant otherwise: how it is taken. Or NULL. */
const char *pattern_ambiguity(const struct table *table, const char *text);
