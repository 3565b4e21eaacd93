#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>

#include "vmm/bpf/calls.h"
#include "vmm/linux/symbols.h"

static int find_kprobe(struct estate *estate, struct caller *caller,
		       const struct perf_event_attr *attributes, struct point *out)
{
	const struct kernel *kernel = estate_kernel(estate);
	enum point_kind kind = attributes->config & 1 ? POINT_KRETPROBE : POINT_KPROBE;
	char name[sizeof(out->name)];
	struct symbol symbol = { .name = name };
	int result = 0;

	if (attributes->kprobe_func)
		result = caller_read_string(caller, attributes->kprobe_func, name, sizeof(name));
	else if (!symbol_at(kernel, attributes->kprobe_addr, &symbol))
		result = -ENOENT;
	result = result ?: point_of_function(kernel, kind, symbol.name, out);
	if (result)
		return result;
	out->address = symbol.address;
	/* One member holds the offset from a name, or else the address. */
	if (attributes->probe_offset != symbol.address)
		return estate_refuse(estate,
				     "kprobes inside a function, as in %s, are not supported",
				     out->name);
	return 0;
}

static int find_timer(struct estate *estate, const struct caller *caller,
		      const struct perf_event_attr *attributes, struct point *out)
{
	int process = (int)caller_argument(caller, 1);
	uint32_t cpu = caller_argument(caller, 2);

	if (process != -1)
		return estate_refuse(estate,
				     "timers of one process are not supported: test its pid");
	if (cpu >= likeness_cpus(estate->runner.likeness))
		return -EINVAL;
	return point_of_timer(cpu, attributes->freq ? attributes->sample_freq : 0,
			      attributes->freq ? 0 : attributes->sample_period, out);
}

static int find_point(struct estate *estate, struct caller *caller,
		      const struct perf_event_attr *attributes, struct point *out)
{
	const struct likeness_event *event;

	switch (attributes->type) {
	case LIKENESS_KPROBE_TYPE:
		return find_kprobe(estate, caller, attributes, out);
	case PERF_TYPE_TRACEPOINT:
		event = likeness_event(estate->runner.likeness, attributes->config);
		return event ? point_of_event(estate_kernel(estate), event, out) : -EINVAL;
	case LIKENESS_UPROBE_TYPE:
		/* Some tools would go on without them, and print an empty table. */
		runner_fail(&estate->runner, "uprobes and USDT probes are not supported: only the "
					     "guest's kernel can be traced");
		return -EOPNOTSUPP;
	case PERF_TYPE_BREAKPOINT:
		return estate_refuse(estate, "watchpoints are not supported in BPF tools");
	default:
		if (attributes->type == PERF_TYPE_SOFTWARE &&
		    attributes->config == PERF_COUNT_SW_CPU_CLOCK)
			return find_timer(estate, caller, attributes, out);
		return estate_refuse(estate, "%s counters are not supported, but for cpu-clock",
				     attributes->type == PERF_TYPE_SOFTWARE ? "software" :
									      "hardware");
	}
}

int64_t calls_open_event(struct estate *estate, struct caller *caller)
{
	struct perf_event_attr attributes = { 0 };
	struct object object = { .kind = OBJECT_EVENT };
	int result =
		caller_read(caller, caller_argument(caller, 0), &attributes, PERF_ATTR_SIZE_VER1);

	if (result)
		return result;
	if (attributes.type == PERF_TYPE_SOFTWARE &&
	    attributes.config == PERF_COUNT_SW_BPF_OUTPUT) {
		object = (struct object){ OBJECT_OUTPUT, .outlet = outlet_create_perf() };
		return object.outlet ? objects_give(&estate->objects, object, caller) : -ENOMEM;
	}
	if (!estate_kernel(estate))
		return -ENODEV;
	object.point = allocate(1, sizeof(*object.point));
	result = object.point ? find_point(estate, caller, &attributes, object.point) : -ENOMEM;
	if (result) {
		free(object.point);
		return result;
	}
	/* The kernel runs a probe's programs whether or not its event counts. */
	object.enabled = !attributes.disabled || object.point->kind != POINT_SAMPLES;
	return objects_give(&estate->objects, object, caller);
}

static uint32_t program_type_for(const struct point *point)
{
	if (point->kind == POINT_KPROBE || point->kind == POINT_KRETPROBE)
		return BPF_PROG_TYPE_KPROBE;
	return point->kind == POINT_SAMPLES ? BPF_PROG_TYPE_PERF_EVENT : BPF_PROG_TYPE_TRACEPOINT;
}

int64_t calls_attach_to_event(struct estate *estate, struct caller *caller,
			      const struct object *event, int program, struct wish wish)
{
	struct object *object;
	int result = objects_find(&estate->objects, caller, program, OBJECT_PROGRAM, &object);

	if (result || object->loaded->type != program_type_for(event->point))
		return result ?: -EINVAL;
	if (placements_have(&estate->placements, event->id))
		return -EEXIST;
	wish.loaded = object->loaded;
	wish.point = *event->point;
	wish.event = event->id;
	wish.enabled = event->enabled;
	return estate_attach(estate, caller, wish);
}

int64_t calls_control_event(struct estate *estate, struct caller *caller)
{
	uint32_t request = caller_argument(caller, 1);
	struct object *event;
	int result = objects_find(&estate->objects, caller, (int)caller_argument(caller, 0),
				  OBJECT_ANY, &event);

	if (result || (event->kind != OBJECT_EVENT && event->kind != OBJECT_OUTPUT))
		return result == -EBADF ? result : -ENOTTY;
	if (request == PERF_EVENT_IOC_SET_BPF && event->point)
		return calls_attach_to_event(estate, caller, event, (int)caller_argument(caller, 2),
					     (struct wish){ .owner = event->id });
	if (request != PERF_EVENT_IOC_ENABLE && request != PERF_EVENT_IOC_DISABLE)
		return request == PERF_EVENT_IOC_RESET ? 0 : -EINVAL;
	event->enabled = request == PERF_EVENT_IOC_ENABLE;
	placements_enable(&estate->placements, event->id, event->enabled);
	return 0;
}
