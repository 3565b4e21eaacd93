#include "proto/probe.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_PARTS 5

#define ONLY_KERNEL "only the guest's kernel can be traced"
#define ONLY_CALLS "functions, lines, tracepoints, system calls, profile: and watch: can be traced"

#define NS_PER_SECOND 1000000000ULL
#define SHORTEST_PERIOD (NS_PER_SECOND / 1000)
#define LONGEST_PERIOD (3600 * NS_PER_SECOND)

/* A pattern, cut at its colons or slashes. */
struct parts {
	char text[PROBE_NAME_SIZE];
	char *items[MOST_PARTS];
	size_t count;
};

/* What may stand before the first colon. A row with a `refusal` is a kind that we do not have. */
static const struct provider {
	const char *names;
	enum probe_kind kind;
	bool returns;
	const char *refusal;
} providers[] = {
	{ "kprobe k fentry f kfunc probe", .kind = PROBE_FUNCTION },
	{ "kretprobe kr fexit fr kretfunc", .kind = PROBE_FUNCTION, .returns = true },
	{ "tp rawtracepoint rt raw_tp tp_btf", .kind = PROBE_TRACEPOINT },
	{ "tracepoint t", .kind = PROBE_EVENT },
	{ "sys syscall", .kind = PROBE_SYSCALL, .returns = true },
	{ "profile p", .kind = PROBE_SAMPLER },
	{ "watch watchpoint w mem", .kind = PROBE_WATCH },
	{ "interval i",
	  .refusal = "interval: probes are not supported; --interval writes tables periodically" },
	{ "uprobe u", .refusal = "uprobe: and usdt: probes are not supported; " ONLY_KERNEL },
	{ "uretprobe ur", .refusal = "uretprobe: probes are not supported; " ONLY_KERNEL },
	{ "usdt", .refusal = "usdt: probes are not supported; " ONLY_KERNEL },
	{ "software s", .refusal = "software: probes are not supported; " ONLY_CALLS },
	{ "hardware h", .refusal = "hardware: probes are not supported; " ONLY_CALLS },
	{ "asyncwatchpoint aw",
	  .refusal = "asyncwatchpoint: probes are not supported; " ONLY_CALLS },
	{ "iter it", .refusal = "iter: probes are not supported; --ps lists the tasks" },
	{ "self", .refusal = "self: probes are not supported; " ONLY_CALLS },
	{ "r kprobes fprobes ftrace",
	  .refusal = "the events of the guest's own tracers are not supported; name a function" },
};

static bool is_one_of(const char *word, const char *words)
{
	while (*words) {
		size_t length = strcspn(words, " ");

		if (strlen(word) == length && !strncasecmp(word, words, length))
			return true;
		words += length + (words[length] != 0);
	}
	return false;
}

static bool begins(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

static bool consists_of(const char *text, const char *characters)
{
	return !text[strspn(text, characters)];
}

static bool cut_ending(char *text, const char *ending)
{
	size_t length = strlen(text), size = strlen(ending);

	if (length <= size || strcmp(text + length - size, ending) != 0)
		return false;
	text[length - size] = '\0';
	return true;
}

static const struct provider *find_provider(const char *name)
{
	for (size_t i = 0; i < sizeof(providers) / sizeof(providers[0]); i++)
		if (is_one_of(name, providers[i].names))
			return &providers[i];
	return NULL;
}

/* "NAME [MODULE]" is a line of the guest's available_filter_functions. */
static const char *cut_module(char *text)
{
	size_t length = strcspn(text, " \t");
	char *bracket = text + length + strspn(text + length, " \t");

	if (!text[length] || *bracket != '[' || !cut_ending(bracket, "]"))
		return "";
	text[length] = '\0';
	return bracket + 1;
}

/* The colons of a glob's [[:digit:]] do not count. */
static void split(struct parts *parts)
{
	bool in_brackets = false;

	parts->items[parts->count++] = parts->text;
	for (char *at = parts->text; *at && parts->count < MOST_PARTS; at++) {
		if (*at == '[' || *at == ']')
			in_brackets = *at == '[';
		if (!in_brackets && (*at == ':' || *at == '/')) {
			*at = '\0';
			parts->items[parts->count++] = at + 1;
		}
	}
}

/* Each function below returns why the pattern is refused, or NULL. */

static const char *check_characters(const char *text)
{
	if (text[0] == '!')
		return "a pattern cannot be negated; use --exclude";
	if (text[0] == '@')
		return "@FILE must be the whole value of a flag on a command line";
	if (!strcmp(text, "BEGIN") || !strcmp(text, "END"))
		return "BEGIN and END probes are not supported; " ONLY_CALLS;
	if (strpbrk(text, " \t"))
		return "a pattern has no spaces; join patterns with commas, and use --if and "
		       "--show for conditions and values";
	if (strpbrk(text, "@;="))
		return "perf's probes by source file or with an event's name are not supported; "
		       "write FUNCTION or line:FILE:LINE";
	return NULL;
}

/* What has the form of MODULE:FUNCTION, and would wait for a module that does not exist. */
static const char *check_pair(const char *first, const char *second)
{
	if (begins(first, "sdt_") || begins(first, "%") || begins(first, "probe_"))
		return "perf's probes of user space are not supported; " ONLY_KERNEL;
	if (is_one_of(second, "traceon traceoff stacktrace snapshot dump cpudump enable_event "
			      "disable_event"))
		return "ftrace's function triggers are not supported; see --stack and --flight";
	if (second[0] && consists_of(second, "0123456789"))
		return "for a source line, write line:FILE:LINE";
	if (second[0] && strlen(second) <= 4 && consists_of(second, "ukhpPGH"))
		return "perf's counters and modifiers are not supported; " ONLY_CALLS;
	return NULL;
}

static void set_names(struct probe *probe, const char *scope, const char *name)
{
	snprintf(probe->name, sizeof(probe->name), "%.*s", PROBE_NAME_SIZE - 1, name);
	snprintf(probe->scope, sizeof(probe->scope), "%.*s", PROBE_NAME_SIZE - 1, scope);
}

static bool read_number(const char *text, uint64_t *out)
{
	char *end;

	errno = 0;
	*out = strtoull(text, &end, begins(text, "0x") ? 16 : 10);
	return isdigit((unsigned char)text[0]) && !*end && !errno;
}

/* SYMBOL, SYMBOL+OFFSET or 0xADDRESS. */
static const char *take_place(struct probe *probe, const char *scope, char *place)
{
	char *plus = strchr(place, '+');
	bool is_address = begins(place, "0x");

	if ((is_address || plus) && !read_number(is_address ? place : plus + 1, &probe->offset))
		return "an offset or an address is one number, as in vfs_read+0x24";
	if (plus)
		*plus = '\0';
	if (!place[0] || strpbrk(place, "*?[") || (is_address && !probe->offset))
		return "this takes the name of one symbol, with no wildcard, or a kernel address";
	set_names(probe, scope, is_address ? "" : place);
	return NULL;
}

static const char *take_offset(struct probe *probe, const char *scope, char *place)
{
	if (probe->kind != PROBE_FUNCTION && probe->kind != PROBE_EITHER)
		return "only a function can have an offset or an address";
	probe->kind = PROBE_OFFSET;
	return probe->returns ? "an instruction at an offset or an address has no return" :
				take_place(probe, scope, place);
}

/* [MODULE:]PLACE[:SIZE][:w|rw], in bpftrace's order. */
static const char *take_watch(struct probe *probe, char *const *items, size_t count)
{
	const char *last = items[count - 1];

	if (count > 1 && is_one_of(last, "r x rx wx rwx"))
		return "a watchpoint is for writes (:w), or for reads and writes (:rw)";
	if (count > 1 && is_one_of(last, "w rw wr")) {
		probe->reads = last[1];
		last = items[--count - 1];
	}
	if (count > 1 && consists_of(last, "0123456789")) {
		if (!is_one_of(last, "1 2 4 8"))
			return "a watchpoint's size is 1, 2, 4 or 8";
		probe->size = last[0] - '0';
		count--;
	}
	if (count > 2)
		return "write watch:[MODULE:]SYMBOL[+OFFSET][:SIZE][:rw], or an address for SYMBOL";
	return take_place(probe, count == 2 ? items[0] : "", items[count - 1]);
}

/* [MODULE:]FILE:LINE. A file's slashes part nothing. */
static const char *take_line(struct probe *probe, char *text)
{
	char *first = strchr(text, ':'), *last = strrchr(text, ':');
	const char *file = first == last ? text : first + 1;
	uint64_t line;

	if (!last || last == file || !read_number(last + 1, &line) || !line || line > INT_MAX)
		return "write line:FILE:LINE or line:MODULE:FILE:LINE, as in line:fs/open.c:1402";
	*first = *last = '\0';
	probe->kind = PROBE_LINE;
	probe->line = line;
	set_names(probe, first == last ? "" : text, file);
	return NULL;
}

static const char *take_name(struct probe *probe, const char *scope, char *name)
{
	probe->returns |= cut_ending(name, "%return");
	if (!cut_ending(name, "+0"))
		cut_ending(name, "+0x0");
	if (!name[0])
		return "the name is missing; * stands for all";
	if (strchr(name, '+') || begins(name, "0x"))
		return take_offset(probe, scope, name);
	if (probe->returns && (probe->kind == PROBE_TRACEPOINT || probe->kind == PROBE_EVENT))
		return "a tracepoint has no return";
	if (probe->kind == PROBE_SYSCALL && scope[0])
		return "a system call has just a name, as in sys:openat";
	if (probe->returns && probe->kind == PROBE_EITHER)
		probe->kind = PROBE_FUNCTION;
	set_names(probe, scope, name);
	return NULL;
}

static const char *take_rate(struct probe *probe, char *const *items, size_t count)
{
	static const struct {
		const char *name;
		uint64_t ns; /* 0 for a frequency */
	} units[] = { { "hz", 0 }, { "us", 1000 }, { "ms", 1000000 }, { "s", NS_PER_SECOND } };
	bool is_number = count == 2 && strlen(items[1]) < 10 && consists_of(items[1], "0123456789");
	unsigned long long number = is_number ? strtoull(items[1], NULL, 10) : 0;

	for (size_t i = 0; number && i < sizeof(units) / sizeof(units[0]); i++) {
		if (strcasecmp(items[0], units[i].name) != 0)
			continue;
		probe->period = units[i].ns ? number * units[i].ns : NS_PER_SECOND / number;
		snprintf(probe->name, sizeof(probe->name), "%s:%llu", units[i].name, number);
		if (probe->period < SHORTEST_PERIOD || probe->period > LONGEST_PERIOD)
			return "samples can come at most 1000 times a second, and at least once an hour";
		return NULL;
	}
	return "write profile:hz:99 for 99 samples a second, or a period as in profile:ms:10";
}

/* The guest's own events of system calls miss 32-bit callers, and tell no duration. */
static const char *take_syscall_event(struct probe *probe, char *name)
{
	static const char enter[] = "sys_enter_", leave[] = "sys_exit_";

	probe->kind = PROBE_SYSCALL;
	probe->returns = !begins(name, enter);
	if (begins(name, enter) || begins(name, leave))
		return take_name(probe, "", name + strlen(probe->returns ? leave : enter));
	if (!strcmp(name, "*") || !strcmp(name, "sys_*"))
		return take_name(probe, "", strchr(name, '*'));
	return "write sys:NAME for a system call";
}

static const char *take_parts(struct probe *probe, struct parts *parts, const char *module)
{
	char **items = parts->items, all[] = "*";
	size_t count = parts->count;

	if (count == 3 && !strcmp(items[1], "mod"))
		return take_name(probe, items[2], items[0][0] ? items[0] : all);

	const struct provider *provider = count > 1 ? find_provider(items[0]) : NULL;

	if (provider && provider->refusal)
		return provider->refusal;
	if (provider) {
		probe->kind = provider->kind;
		probe->returns = provider->returns;
		/* perf names the event of a return probe so. */
		if (!strcmp(items[0], "probe"))
			probe->returns = cut_ending(items[count - 1], "__return");
		items++;
		count--;
	}
	if (probe->kind == PROBE_SAMPLER)
		return take_rate(probe, items, count);
	if (probe->kind == PROBE_WATCH)
		return take_watch(probe, items, count);
	if (count == 2 && (!provider || probe->kind == PROBE_EVENT) &&
	    !strcmp(items[0], "syscalls"))
		return take_syscall_event(probe, items[1]);
	if (count == 1)
		return take_name(probe, module, items[0]);

	const char *refusal = provider ? NULL : check_pair(items[0], items[1]);

	if (refusal)
		return refusal;
	if (count > 2)
		return "this kind of probe is not supported; write FUNCTION, MODULE:FUNCTION, "
		       "SYSTEM:EVENT, tp:NAME or sys:NAME";
	if (!provider && items[0][0])
		probe->kind = PROBE_EITHER;
	return take_name(probe, items[0], items[1]);
}

static const char *parse(struct probe *probe, const char *text)
{
	struct parts parts = { 0 };

	if (strlen(text) >= sizeof(parts.text))
		return "it is longer than any name in a kernel";
	memcpy(parts.text, text, strlen(text));
	if (begins(text, "line:"))
		return take_line(probe, parts.text + strlen("line:"));

	const char *module = cut_module(parts.text);
	const char *refusal = check_characters(parts.text);

	if (refusal)
		return refusal;
	split(&parts);
	return take_parts(probe, &parts, module);
}

bool probe_parse(struct probe *probe, const char *text, struct spec_problem *problem)
{
	*probe = (struct probe){ .kind = PROBE_FUNCTION };

	const char *refusal = parse(probe, text);

	if (refusal)
		snprintf(problem->text, sizeof(problem->text), "'%.100s': %s", text, refusal);
	return !refusal;
}
