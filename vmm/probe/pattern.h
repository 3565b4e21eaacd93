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

bool pattern_matches(const struct pattern *pattern, const char *name);

/* Is it a whole copy, which the compiler has made, of a function that matches? */
bool pattern_matches_clone(const struct pattern *pattern, const char *name);

static inline bool pattern_is_literal(const struct pattern *pattern)
{
	return !pattern->probe.name[pattern->fixed];
}

/* `module` is NULL for the core kernel. */
bool pattern_in_module(const struct pattern *pattern, const char *module);

/* Of an event or a tracepoint: by its system, or by its module where no function can be meant. */
bool pattern_in_scope(const struct pattern *pattern, const struct site *site);

/* Does it name a module that is not loaded, so that it may match later? */
bool pattern_awaits_module(const struct table *table, const char *text);

/* Does it name a loaded module that has no function of such a name? */
bool pattern_misses_module(const struct table *table, const char *text);
