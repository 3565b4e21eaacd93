#include "vmm/bpf/point.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "vmm/linux/symbols.h"
#include "vmm/linux/syscalls.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-:"

/* It becomes part of a pattern, and must not be taken for a glob. */
static bool begin(struct point *out, enum point_kind kind, const char *name)
{
	*out = (struct point){ .kind = kind };
	return name[0] && !name[strspn(name, NAME_CHARACTERS)] &&
	       (size_t)snprintf(out->name, sizeof(out->name), "%s", name) < sizeof(out->name);
}

int point_of_function(const struct kernel *kernel, enum point_kind kind, const char *name,
		      struct point *out)
{
	const char *colon = strchr(name, ':');

	if (!begin(out, kind, name) || !symbol_address(kernel, colon ? colon + 1 : name))
		return -ENOENT;
	snprintf(out->pattern, sizeof(out->pattern), "kprobe:%s", out->name);
	return 0;
}

int point_of_tracepoint(const char *name, struct point *out)
{
	if (!begin(out, POINT_RAW_TRACEPOINT, name) || strchr(name, ':'))
		return -ENOENT;
	snprintf(out->pattern, sizeof(out->pattern), "tp:%s", out->name);
	return 0;
}

/* A new task leaves the call without having been in its wrapper, and a signal's return is none. */
static bool ends_elsewhere(const char *call)
{
	static const char *const calls[] = { "clone", "clone3", "fork", "vfork", "rt_sigreturn" };

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		if (!strcmp(call, calls[i]))
			return true;
	return false;
}

static int take_syscall(const struct kernel *kernel, const char *event, struct point *out)
{
	const char *entered = text_behind(event, "sys_enter_");
	const char *call = entered ?: text_behind(event, "sys_exit_");

	if (!call)
		return -ENOENT;
	if (!entered && ends_elsewhere(call)) {
		out->kind = POINT_SYSCALL_AMONG_EXITS;
		strcpy(out->pattern, "tp:sys_exit");
		return 0;
	}
	out->kind = entered ? POINT_SYSCALL_ENTRY : POINT_SYSCALL_EXIT;
	out->address = syscall_native_wrapper(kernel, call);
	strcpy(out->pattern, "sys:*");
	return out->address ? 0 : -ENOENT;
}

int point_of_event(const struct kernel *kernel, const struct likeness_event *event,
		   struct point *out)
{
	char name[sizeof(out->pattern)];

	snprintf(name, sizeof(name), "%s:%s", event->system, event->name);
	if (!begin(out, POINT_EVENT, name))
		return -ENOENT;
	out->syscall = event->syscall;
	if (event->syscall >= 0)
		return take_syscall(kernel, event->name, out);
	snprintf(out->pattern, sizeof(out->pattern), "tracepoint:%s", out->name);
	return 0;
}

int point_of_timer(uint32_t cpu, uint64_t frequency, uint64_t period, struct point *out)
{
	*out = (struct point){ POINT_SAMPLES, .cpu = cpu, .by_frequency = frequency,
			       .period = frequency ? NS_PER_SECOND / frequency : period };
	if (frequency)
		snprintf(out->name, sizeof(out->name), "profile:hz:%" PRIu64, frequency);
	else if (period % NS_PER_MS)
		snprintf(out->name, sizeof(out->name), "profile:us:%llu", period / NS_PER_US);
	else
		snprintf(out->name, sizeof(out->name), "profile:ms:%llu", period / NS_PER_MS);
	memcpy(out->pattern, out->name, sizeof(out->name));
	return out->period && out->period <= INT64_MAX ? 0 : -EINVAL;
}
