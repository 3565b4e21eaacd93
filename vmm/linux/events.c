#include "vmm/linux/events.h"

#include <stdlib.h>

#include "vmm/base/error.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/tracepoints.h"

#define MAX_EVENTS 65536

struct walk {
	struct kernel *kernel;
	const char *module;
	struct field class, subject, system, probe, tracepoint_name;
	int (*each)(void *context, const struct trace_event *event);
	void *context;
};

/* Passes over the events of the guest's own tracers, and those that it makes at run time. */
static int visit(const struct walk *walk, gva_t call)
{
	struct kernel *kernel = walk->kernel;
	gva_t class = field_read(kernel, call, walk->class);
	gva_t subject = field_read(kernel, call, walk->subject);
	struct trace_event event = {
		.system = kernel_read_name(kernel, field_read(kernel, class, walk->system)),
		.module = walk->module,
		.call = call,
		.tracepoint = field_read(kernel, class, walk->probe) ? subject : 0,
	};

	if (event.tracepoint)
		event.name = kernel_read_name(kernel,
					      field_read(kernel, subject, walk->tracepoint_name));
	else if (event.system && !strcmp(event.system, SYSCALLS_SYSTEM))
		event.name = kernel_read_name(kernel, subject);
	return event.system && event.name ? walk->each(walk->context, &event) : 0;
}

/* New events join the list at its head, so from its tail the core kernel's never change. */
static int walk_core(const struct walk *walk)
{
	const struct kernel *kernel = walk->kernel;
	gva_t head = core_symbol(kernel, "ftrace_events");
	struct field previous = field_find(kernel, "list_head", "prev");
	struct field link = field_find(kernel, "trace_event_call", "list");
	gva_t node = field_read(kernel, head, previous);
	int result = 0;

	if (!head || !link.size)
		return error_of(ERROR_UNSUPPORTED,
				"cannot find the guest kernel's trace events: build it with "
				"CONFIG_EVENT_TRACING=y and CONFIG_KALLSYMS_ALL=y");
	for (size_t i = 0;
	     !result && node != head && range_has(kernel->space.image, node) && i < MAX_EVENTS;
	     i++) {
		result = visit(walk, node - link.offset);
		node = field_read(kernel, node, previous);
	}
	return result;
}

static int walk_module(const struct walk *walk, gva_t module)
{
	gva_t table = member_read(walk->kernel, module, "module", "trace_events");
	uint64_t count = member_read(walk->kernel, module, "module", "num_trace_events");
	int result = 0;

	for (size_t i = 0; !result && i < MIN(count, MAX_EVENTS); i++)
		result = visit(walk, kernel_number(walk->kernel, table + i * sizeof(gva_t),
						   sizeof(gva_t)));
	return result;
}

int events_each(struct kernel *kernel, const struct module *module,
		int (*each)(void *context, const struct trace_event *event), void *context)
{
	const struct walk walk = {
		.kernel = kernel,
		.module = module ? module->name : NULL,
		.class = field_find(kernel, "trace_event_call", "class"),
		.subject = field_find(kernel, "trace_event_call", "tp"),
		.system = field_find(kernel, "trace_event_class", "system"),
		.probe = field_find(kernel, "trace_event_class", "probe"),
		.tracepoint_name = field_find(kernel, "tracepoint", "name"),
		.each = each,
		.context = context,
	};

	return module ? walk_module(&walk, module->address) : walk_core(&walk);
}

gva_t event_formatter(const struct kernel *kernel, gva_t call, gva_t tracepoint)
{
	gva_t class = member_read(kernel, call, "trace_event_call", "class");

	if (member_read(kernel, call, "trace_event_call", "tp") != tracepoint)
		return 0;
	return member_read(kernel, class, "trace_event_class", "perf_probe");
}

/* A module may lack types, but it tells BPF how many arguments each of its tracepoints has. */
static uint32_t words_in_module(const struct kernel *kernel, gva_t module, gva_t tracepoint)
{
	struct field subject = field_find(kernel, "bpf_raw_event_map", "tp");
	uint32_t size = struct_size(kernel, "bpf_raw_event_map");
	gva_t entry = member_read(kernel, module, "module", "bpf_raw_events");
	uint64_t count = member_read(kernel, module, "module", "num_bpf_raw_events");

	for (size_t i = 0; i < MIN(count, MAX_EVENTS); i++, entry += size)
		if (field_read(kernel, entry, subject) == tracepoint)
			return 1 + member_read(kernel, entry, "bpf_raw_event_map", "num_args");
	return 0;
}

uint32_t event_probe_words(struct kernel *kernel, const struct trace_event *event)
{
	const struct module *module = module_at(kernel, event->call);

	if (event->module)
		return module ? words_in_module(kernel, module->address, event->tracepoint) : 0;

	const struct tracepoint tracepoint = { event->name, NULL, event->tracepoint };
	struct prototype *prototype = tracepoint_prototype(kernel, &tracepoint);
	uint32_t words = prototype && prototype->trusted ? prototype->words : 0;

	free(prototype);
	return words;
}
