#include "vmm/probe/pattern.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "vmm/linux/modules.h"
#include "vmm/linux/symbols.h"

#define CORE "vmlinux"

struct pattern pattern_parse(const char *text)
{
	struct pattern pattern = { .text = text };
	struct spec_problem problem;

	if (!probe_parse(&pattern.probe, text, &problem))
		pattern.probe = (struct probe){ .kind = PROBE_FUNCTION };
	if (pattern.probe.kind == PROBE_EITHER && !strcmp(pattern.probe.scope, CORE))
		pattern.probe.kind = PROBE_FUNCTION;
	memcpy(pattern.module, pattern.probe.scope, sizeof(pattern.module));
	for (char *at = pattern.module; (at = strchr(at, '-'));)
		*at = '_';
	pattern.fixed = strcspn(pattern.probe.name, "*?[\\");
	return pattern;
}

bool pattern_in_module(const struct pattern *pattern, const char *module)
{
	return !pattern->module[0] || !fnmatch(pattern->module, module ?: CORE, 0);
}

static bool is_literal(const struct pattern *pattern)
{
	return !pattern->probe.name[pattern->fixed];
}

static bool name_matches(const struct pattern *pattern, const char *name)
{
	return !strncmp(pattern->probe.name, name, pattern->fixed) &&
	       !fnmatch(pattern->probe.name, name, 0);
}

static bool clone_matches(const struct pattern *pattern, const char *name)
{
	char original[PROBE_NAME_SIZE];

	if (strncmp(pattern->probe.name, name, pattern->fixed) != 0 || strstr(name, ".part") ||
	    (!strstr(name, ".isra") && !strstr(name, ".constprop") && !strstr(name, ".llvm")))
		return false;
	snprintf(original, sizeof(original), "%.*s", (int)strcspn(name, "."), name);
	return name_matches(pattern, original);
}

static size_t mark(const struct site *site, uint8_t *marks, uint8_t bit)
{
	if (site && marks)
		marks[site->function.index] |= bit;
	return site != NULL;
}

/* Labels that only bound a section share their address with its first function. */
static bool is_boundary(const char *name)
{
	return strstr(name, "_text_start") || strstr(name, "_text_end") ||
	       !strcmp(name, "_stext") || !strcmp(name, "_sinittext");
}

static size_t mark_aliases(const struct table *table, const struct pattern *pattern, uint8_t *marks,
			   uint8_t bit)
{
	size_t count = 0, symbols = symbol_count(table->kernel);
	struct symbol symbol;

	if (is_literal(pattern)) {
		for (size_t i = 0; symbol_find(table->kernel, pattern->probe.name, i, &symbol); i++)
			if (pattern_in_module(pattern, symbol.module))
				count += mark(table_find(table, symbol.address), marks, bit);
		return count;
	}
	for (size_t i = 0; i < symbols; i++) {
		symbol_get(table->kernel, i, &symbol);
		if (strchr("tTwW", symbol.type) && pattern_in_module(pattern, symbol.module) &&
		    name_matches(pattern, symbol.name) && !is_boundary(symbol.name))
			count += mark(table_find(table, symbol.address), marks, bit);
	}
	return count;
}

static size_t mark_functions(const struct table *table, const struct pattern *pattern,
			     uint8_t *marks, uint8_t bit)
{
	size_t count = mark_aliases(table, pattern, marks, bit);

	if (count && is_literal(pattern))
		return count;
	for_each_site(site, &table->present)
		if (clone_matches(pattern, site->function.name) &&
		    pattern_in_module(pattern, site->function.module))
			count += mark(site, marks, bit);
	return count;
}

static bool in_system(const struct pattern *pattern, const struct tracepoint *tracepoint)
{
	const char *scope = pattern->probe.scope;

	if (pattern->probe.kind == PROBE_TRACEPOINT && pattern_in_module(pattern, NULL))
		return true;
	return tracepoint->system && !fnmatch(scope, tracepoint->system, 0);
}

/* The table has its tracepoints in the kernel's order. */
static size_t mark_tracepoints(const struct table *table, const struct pattern *pattern,
			       uint8_t *marks, uint8_t bit)
{
	const struct tracepoint *tracepoints;
	size_t count = 0, total;

	if (!table->tracepoints.count || tracepoints_read(table->kernel, &tracepoints, &total))
		return 0;
	for (size_t i = 0; i < table->tracepoints.count; i++)
		if (name_matches(pattern, tracepoints[i].name) &&
		    in_system(pattern, &tracepoints[i]))
			count += mark(table->tracepoints.items[i], marks, bit);
	return count;
}

int pattern_prepare(struct table *table, const char *text)
{
	struct pattern pattern = pattern_parse(text);

	if (pattern.probe.kind == PROBE_FUNCTION)
		return 0;
	/* A module's functions can be traced in a kernel without tracepoints. */
	if (table_load_tracepoints(table))
		return pattern.probe.kind == PROBE_TRACEPOINT ? -1 : 0;
	if (pattern.probe.scope[0])
		tracepoints_find_systems(table->kernel);
	return 0;
}

size_t pattern_mark(const struct table *table, const char *text, uint8_t *marks, uint8_t bit)
{
	struct pattern pattern = pattern_parse(text);
	size_t count = 0;

	if (pattern.probe.kind != PROBE_TRACEPOINT)
		count = mark_functions(table, &pattern, marks, bit);
	if (!count && pattern.probe.kind != PROBE_FUNCTION)
		count = mark_tracepoints(table, &pattern, marks, bit);
	return count;
}

static bool names_module(const struct pattern *pattern)
{
	return pattern->probe.kind != PROBE_TRACEPOINT && pattern->module[0] &&
	       strcmp(pattern->module, CORE) != 0;
}

static bool module_is_loaded(const struct table *table, const struct pattern *pattern)
{
	size_t count;
	const struct module *modules = modules_get(table->kernel, &count);

	for (size_t i = 0; i < count; i++)
		if (!strcmp(pattern->module, modules[i].name))
			return true;
	return false;
}

bool pattern_awaits_module(const struct table *table, const char *text)
{
	struct pattern pattern = pattern_parse(text);

	return names_module(&pattern) && !module_is_loaded(table, &pattern);
}

/* By its symbols: a module is in the guest's list before ftrace has enabled all of its sites. */
bool pattern_misses_module(const struct table *table, const char *text)
{
	struct pattern pattern = pattern_parse(text);
	struct symbol symbol;

	if (!names_module(&pattern) || !module_is_loaded(table, &pattern))
		return false;
	for (size_t i = symbol_count(table->kernel); i--;) {
		symbol_get(table->kernel, i, &symbol);
		if (!symbol.module)
			break;
		if (pattern_in_module(&pattern, symbol.module) &&
		    (name_matches(&pattern, symbol.name) || clone_matches(&pattern, symbol.name)))
			return false;
	}
	return true;
}
