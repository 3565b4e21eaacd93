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

bool pattern_in_scope(const struct pattern *pattern, const struct site *site)
{
	if (site->system && !fnmatch(pattern->probe.scope, site->system, 0))
		return true;
	return pattern->probe.kind != PROBE_EITHER &&
	       pattern_in_module(pattern, site->function.module);
}

bool pattern_matches(const struct pattern *pattern, const char *name)
{
	return !strncmp(pattern->probe.name, name, pattern->fixed) &&
	       !fnmatch(pattern->probe.name, name, 0);
}

bool pattern_matches_clone(const struct pattern *pattern, const char *name)
{
	char original[PROBE_NAME_SIZE];

	if (strncmp(pattern->probe.name, name, pattern->fixed) != 0 || strstr(name, ".part") ||
	    (!strstr(name, ".isra") && !strstr(name, ".constprop") && !strstr(name, ".llvm")))
		return false;
	snprintf(original, sizeof(original), "%.*s", (int)strcspn(name, "."), name);
	return pattern_matches(pattern, original);
}

static bool names_module(const struct pattern *pattern)
{
	return pattern->module[0] && strcmp(pattern->module, CORE) != 0;
}

static bool is_of_tracepoints(const struct pattern *pattern)
{
	return pattern->probe.kind == PROBE_EVENT || pattern->probe.kind == PROBE_TRACEPOINT;
}

static bool has_system(const struct table *table, const struct pattern *pattern)
{
	enum source_kind source =
		pattern->probe.kind == PROBE_EVENT ? SOURCE_EVENT : SOURCE_TRACEPOINT;

	for_each_site(site, &table->others[source])
		if (site->present && pattern_in_scope(pattern, site))
			return true;
	return false;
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

	return names_module(&pattern) && !module_is_loaded(table, &pattern) &&
	       !(is_of_tracepoints(&pattern) && has_system(table, &pattern));
}

/* By its symbols: a module is in the guest's list before ftrace has enabled all of its sites. */
bool pattern_misses_module(const struct table *table, const char *text)
{
	struct pattern pattern = pattern_parse(text);
	struct symbol symbol;

	if (!names_module(&pattern) || !module_is_loaded(table, &pattern) ||
	    pattern.probe.kind == PROBE_LINE)
		return false;
	for (size_t i = symbol_count(table->kernel); !is_of_tracepoints(&pattern) && i--;) {
		symbol_get(table->kernel, i, &symbol);
		if (!symbol.module)
			break;
		if (pattern_in_module(&pattern, symbol.module) &&
		    (pattern_matches(&pattern, symbol.name) ||
		     pattern_matches_clone(&pattern, symbol.name)))
			return false;
	}
	return true;
}
