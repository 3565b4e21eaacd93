#include "proto/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_PARTS 4

#define ONLY_KERNEL "only the guest's kernel can be traced"
#define ONLY_CALLS "functions, tracepoints, system calls and profile: samples can be traced"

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
	{ "interval i",
	  .refusal = "interval: probes are not supported; --interval writes tables periodically" },
	{ "uprobe u", .refusal = "uprobe: and usdt: probes are not supported; " ONLY_KERNEL },
	{ "uretprobe ur", .refusal = "uretprobe: probes are not supported; " ONLY_KERNEL },
	{ "usdt", .refusal = "usdt: probes are not supported; " ONLY_KERNEL },
	{ "software s", .refusal = "software: probes are not supported; " ONLY_CALLS },
	{ "hardware h", .refusal = "hardware: probes are not supported; " ONLY_CALLS },
	{ "watchpoint w mem", .refusal = "watchpoint: probes are not supported; " ONLY_CALLS },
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
		return "probes by source file, by line or with an event's name are not supported; "
		       "name only the function";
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
		return "probes on a line are not supported; name only the function";
	if (second[0] && strlen(second) <= 4 && consists_of(second, "ukhpPGH"))
		return "perf's counters and modifiers are not supported; " ONLY_CALLS;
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
		return "probes at an offset or an address are not supported; name a function";
	if (probe->returns && (probe->kind == PROBE_TRACEPOINT || probe->kind == PROBE_EVENT))
		return "a tracepoint has no return";
	if (probe->kind == PROBE_SYSCALL && scope[0])
		return "a system call has just a name, as in sys:openat";
	if (probe->returns && probe->kind == PROBE_EITHER)
		probe->kind = PROBE_FUNCTION;
	snprintf(probe->name, sizeof(probe->name), "%s", name);
	snprintf(probe->scope, sizeof(probe->scope), "%s", scope);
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
