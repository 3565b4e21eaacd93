#include "vmm/probe/pattern_hints.h"

#include <ctype.h>
#include <stdio.h>

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"
#include "vmm/base/nearest.h"
#include "vmm/linux/symbols.h"
#include "vmm/probe/source.h"

#define GUESS_SIZE (2 * PROBE_NAME_SIZE)

/* "openat" of sys_openat, __x64_sys_openat, sys_enter_openat and the like. */
static const char *system_call_of(const char *name)
{
	static const char *const marks[] = { "sys_enter_", "sys_exit_", "sys_" };

	for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
		const char *mark = strstr(name, marks[i]);

		if (mark && (mark == name || name[0] == '_'))
			return mark + strlen(marks[i]);
	}
	return name;
}

/* Lists the patterns that do match, and that spell the same thing another way. */
static void respell(struct table *table, const struct pattern *pattern, struct buffer *out)
{
	char name[PROBE_NAME_SIZE] = { 0 }, guess[GUESS_SIZE];

	for (size_t i = 0; pattern->probe.name[i] && pattern->probe.name[i] != '('; i++)
		name[i] = (char)tolower((unsigned char)pattern->probe.name[i]);
	/* "Everything" is no guess at what a module's name was meant to be. */
	if (!name[strspn(name, "*")])
		return;

	const char *call = system_call_of(name);
	const char *const forms[][3] = {
		{ "", name, "" },     { "tracepoint:", name, "" }, { TRACEPOINT_PREFIX, name, "" },
		{ "sys:", call, "" }, { "", name, ":*" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		snprintf(guess, sizeof(guess), "%s%s%s", forms[i][0], forms[i][1], forms[i][2]);
		if (!sources_load(table, guess) && sources_match(table, guess, NULL, 0))
			buffer_printf(out, "%s%s", out->size ? ", " : " (nearest: ", guess);
	}
	if (out->size)
		buffer_putc(out, ')');
}

static void find_nearest(const struct table *table, const struct pattern *pattern,
			 struct buffer *out)
{
	static const enum source_kind sources_by_kind[] = {
		[PROBE_FUNCTION] = SOURCE_FUNCTION, [PROBE_EVENT] = SOURCE_EVENT,
		[PROBE_EITHER] = SOURCE_EVENT,	    [PROBE_TRACEPOINT] = SOURCE_TRACEPOINT,
		[PROBE_SYSCALL] = SOURCE_SYSCALL,   [PROBE_SAMPLER] = SOURCE_SAMPLER,
	};
	enum probe_kind kind = pattern->probe.kind;
	bool any_module = pattern_awaits_module(table, pattern->text);
	struct nearest functions = { .wanted = pattern->probe.name }, others = functions;
	const struct site_list *sites = &table->others[sources_by_kind[kind]];

	for_each_site(site, sites)
		if (site->present)
			nearest_offer(&others, site->own_name);
	for (size_t i = 0; i < ARRAY_SIZE(others.names); i++)
		for_each_site(site, sites)
			if (others.names[i] == site->own_name)
				others.names[i] = site->function.name;
	for_each_site(site, &table->functions)
		if ((kind == PROBE_FUNCTION || kind == PROBE_EITHER) &&
		    (any_module || pattern_in_module(pattern, site->function.module)))
			nearest_offer(&functions, site->function.name);

	bool function_is_nearer =
		functions.names[0] &&
		(!others.names[0] || functions.distances[0] <= others.distances[0]);

	buffer_puts(out, nearest_text(function_is_nearer ? &functions : &others));
}

/* For a scope that is no loaded module: the modules and systems that it may be a slip for. */
static void explain_scope(struct table *table, const struct pattern *pattern, struct buffer *out)
{
	struct nearest nearest = { .wanted = pattern->module };

	for_each_site(site, &table->all) {
		if (site->function.module)
			nearest_offer(&nearest, site->function.module);
		if (site->system)
			nearest_offer(&nearest, site->system);
	}
	if (nearest.names[0] && !nearest.distances[0])
		return;
	buffer_printf(out, "; no module '%s' is loaded%s", pattern->module, nearest_text(&nearest));
}

int pattern_fail(struct table *table, const char *text)
{
	static const char *const nouns[] = {
		[PROBE_FUNCTION] = "function",	      [PROBE_EVENT] = "event",
		[PROBE_EITHER] = "function or event", [PROBE_TRACEPOINT] = "tracepoint",
		[PROBE_SYSCALL] = "system call",      [PROBE_SAMPLER] = "rate",
	};
	struct pattern pattern = pattern_parse(text);
	enum probe_kind kind = pattern.probe.kind;
	AUTO_BUFFER hint = { 0 };
	struct symbol symbol;

	if (sources_explain(table, &pattern))
		return -1;
	respell(table, &pattern, &hint);
	if ((kind == PROBE_FUNCTION || kind == PROBE_EITHER) &&
	    symbol_find(table->kernel, pattern.probe.name, 0, &symbol) &&
	    pattern_in_module(&pattern, symbol.module))
		return error_of(
			ERROR_NOT_FOUND,
			"'%s' has no ftrace callsite: it is data, assembly, marked notrace, "
			"or init code that has been freed%s",
			text, buffer_text(&hint));
	if (!hint.size)
		find_nearest(table, &pattern, &hint);
	if (pattern_awaits_module(table, text))
		explain_scope(table, &pattern, &hint);
	else if (kind != PROBE_SYSCALL && !pattern.module[0])
		buffer_printf(&hint,
			      "; for a module that is not loaded yet, write %sMODULE:PATTERN",
			      kind == PROBE_EVENT      ? "tracepoint:" :
			      kind == PROBE_TRACEPOINT ? TRACEPOINT_PREFIX :
							 "");
	return error_of(ERROR_NOT_FOUND, "no %s matches '%s'%s", nouns[kind], text,
			buffer_text(&hint));
}

const char *pattern_ambiguity(const struct table *table, const char *text)
{
	struct pattern pattern = pattern_parse(text);

	if (pattern.probe.kind != PROBE_EITHER || !source_event.match(table, &pattern, NULL, 0))
		return NULL;
	if (source_function.match(table, &pattern, NULL, 0))
		return "the module's functions; for its events, put tracepoint: before it";
	return pattern_is_literal(&pattern) ?
		       NULL :
		       "events; for only a module's functions, put kprobe: before it";
}
