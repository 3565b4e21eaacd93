#include "vmm/probe/pattern_hints.h"

#include <ctype.h>
#include <stdio.h>

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"
#include "vmm/base/nearest.h"
#include "vmm/linux/symbols.h"
#include "vmm/probe/source.h"

#define GUESS_SIZE (2 * PROBE_NAME_SIZE)

/* The module that defines a tracepoint of this name, or NULL. */
static const char *tracepoint_module(const struct table *table, const struct pattern *pattern)
{
	char name[GUESS_SIZE];
	struct symbol symbol;

	snprintf(name, sizeof(name), "__tracepoint_%s", pattern->probe.name);
	return symbol_find(table->kernel, name, 0, &symbol) ? symbol.module : NULL;
}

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
		{ "", name, "" },
		{ TRACEPOINT_PREFIX, name, "" },
		{ "__arm64_sys_", call, "" },
		{ "__riscv_sys_", call, "" },
		{ "__x64_sys_", call, "" },
		{ "", name, ":*" },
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
	bool any_module = pattern_awaits_module(table, pattern->text);
	char wanted[GUESS_SIZE];
	struct nearest functions = { .wanted = pattern->probe.name };
	struct nearest tracepoints = { .wanted = wanted };

	snprintf(wanted, sizeof(wanted), TRACEPOINT_PREFIX "%s", pattern->probe.name);
	for_each_site(site, &table->present[SOURCE_TRACEPOINT])
		nearest_offer(&tracepoints, site->function.name);
	for_each_site(site, &table->present[SOURCE_FUNCTION])
		if (any_module || pattern_in_module(pattern, site->function.module))
			nearest_offer(&functions, site->function.name);

	/* The prefix makes the name longer, and so lets more distant ones through. */
	bool tracepoint_is_nearer =
		tracepoints.names[0] &&
		tracepoints.distances[0] <= strlen(pattern->probe.name) / 3 &&
		(!functions.names[0] || tracepoints.distances[0] < functions.distances[0]);

	if (pattern->probe.kind == PROBE_TRACEPOINT || tracepoint_is_nearer)
		buffer_puts(out, nearest_text(&tracepoints));
	else
		buffer_puts(out, nearest_text(&functions));
}

/* For a scope that is no loaded module: the modules and systems that it may be a slip for. */
static void explain_scope(struct table *table, const struct pattern *pattern, struct buffer *out)
{
	struct nearest nearest = { .wanted = pattern->module };
	const struct tracepoint *tracepoints;
	size_t count = 0;

	for_each_site(site, &table->all)
		if (site->function.module)
			nearest_offer(&nearest, site->function.module);
	if (tracepoints_read(table->kernel, &tracepoints, &count))
		count = 0;
	for (size_t i = 0; i < count; i++)
		if (tracepoints[i].system)
			nearest_offer(&nearest, tracepoints[i].system);
	if (nearest.names[0] && !nearest.distances[0])
		return;
	buffer_printf(out, "; no module '%s' is loaded%s", pattern->module, nearest_text(&nearest));
}

int pattern_fail(struct table *table, const char *text)
{
	struct pattern pattern = pattern_parse(text);
	bool tracepoint = pattern.probe.kind == PROBE_TRACEPOINT;
	const char *module = tracepoint_module(table, &pattern);
	AUTO_BUFFER hint = { 0 };
	struct symbol symbol;

	respell(table, &pattern, &hint);
	if (!tracepoint && symbol_find(table->kernel, pattern.probe.name, 0, &symbol) &&
	    pattern_in_module(&pattern, symbol.module))
		return error_of(
			ERROR_NOT_FOUND,
			"'%s' has no ftrace callsite: it is data, assembly, marked notrace, "
			"or init code that has been freed%s",
			text, buffer_text(&hint));
	if (module)
		return error_of(ERROR_NOT_FOUND,
				"'%s' is a tracepoint of the module %s, and only those of the "
				"kernel itself can be traced%s",
				text, module, buffer_text(&hint));
	if (!hint.size)
		find_nearest(table, &pattern, &hint);
	if (pattern_awaits_module(table, text))
		explain_scope(table, &pattern, &hint);
	else if (!tracepoint && !pattern.module[0])
		buffer_puts(&hint, "; for a module that is not loaded yet, write MODULE:PATTERN");
	return error_of(ERROR_NOT_FOUND, "no %s matches '%s'%s",
			tracepoint ? "tracepoint" : "function", text, buffer_text(&hint));
}

const char *pattern_ambiguity(const struct table *table, const char *text)
{
	struct pattern pattern = pattern_parse(text);
	char as_function[GUESS_SIZE + 16];

	if (pattern.probe.kind != PROBE_EITHER)
		return NULL;
	if (pattern_is_literal(&pattern))
		return tracepoint_module(table, &pattern) ?
			       "the function, and not the module's tracepoint of that name" :
			       NULL;
	snprintf(as_function, sizeof(as_function), "kprobe:%s:%s", pattern.module,
		 pattern.probe.name);
	if (sources_match(table, as_function, NULL, 0))
		return NULL;
	return "tracepoints; for only a module's functions, put kprobe: before it";
}
