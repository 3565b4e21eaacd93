#include "vmm/bpf/likeness.h"

#include "vmm/base/error.h"
#include "vmm/base/hash.h"
#include "vmm/bpf/shown_events.h"
#include "vmm/bpf/shown_state.h"
#include "vmm/bpf/shown_symbols.h"
#include "vmm/bpf/shown_types.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/space.h"

#define MODULES_PERIOD_NS NS_PER_SECOND
#define SITES_PATIENCE_NS (5 * NS_PER_SECOND)

struct likeness {
	struct shown_types types;
	struct shown_events events;
	struct shown_symbols symbols;
	struct shown_state state;

	bool is_whole; /* the first round is over */
	size_t stage;
	uint64_t stage_began_at;
	size_t next_module;
	uint64_t modules_digest, modules_read_at;
	bool modules_have_changed; /* before this round */
};

struct step {
	struct likeness *likeness;
	struct target *target;
	struct buffer *bundle;
};

static int open_state(const struct step *step)
{
	return shown_state_open(&step->likeness->state, step->target->kernel, step->bundle);
}

static int add_core_types(const struct step *step)
{
	return shown_types_add_core(&step->likeness->types, step->target->kernel, step->bundle);
}

static uint64_t digest_of_modules(const struct kernel *kernel)
{
	size_t count;
	const struct module *modules = modules_get(kernel, &count);
	uint64_t digest = 0;

	for (const struct module *module = modules; module < modules + count; module++) {
		const uint64_t marks[] = { digest, (uintptr_t)module->name, module->address,
					   module->text, module->state };

		digest = hash_bytes(0, marks, sizeof(marks));
	}
	return digest;
}

static int look_at_modules(const struct step *step)
{
	struct likeness *likeness = step->likeness;

	likeness->modules_have_changed = false;
	if (likeness->is_whole && now_ns() - likeness->modules_read_at < MODULES_PERIOD_NS)
		return 0;

	uint64_t digest = digest_of_modules(target_kernel(step->target));

	likeness->modules_have_changed = digest != likeness->modules_digest;
	likeness->modules_digest = digest;
	likeness->modules_read_at = now_ns();
	return 0;
}

static int add_module_types(const struct step *step)
{
	struct likeness *likeness = step->likeness;
	size_t count;
	const struct module *modules = modules_get(step->target->kernel, &count);

	if (likeness->next_module >= count) {
		likeness->next_module = 0;
		return 0;
	}
	return shown_types_add_module(&likeness->types, step->target->kernel,
				      modules[likeness->next_module++].name, step->bundle) ?:
		       PROGRESS_MORE;
}

static int add_symbols(const struct step *step)
{
	return shown_symbols_add(&step->likeness->symbols, step->target->kernel, step->bundle);
}

static int add_functions(const struct step *step)
{
	if (!shown_functions_add(step->target->kernel, step->bundle))
		return 0;
	return error_kind() == ERROR_BUSY &&
			       now_ns() - step->likeness->stage_began_at < SITES_PATIENCE_NS ?
		       PROGRESS_WAITING :
		       -1;
}

static int add_modules(const struct step *step)
{
	shown_modules_add(step->target->kernel, step->bundle);
	return 0;
}

static int list_events(const struct step *step)
{
	return shown_events_list(&step->likeness->events, step->target->kernel);
}

static int add_events(const struct step *step)
{
	return shown_events_add(&step->likeness->events, step->bundle);
}

static int add_state(const struct step *step)
{
	shown_state_add(&step->likeness->state, step->target, step->bundle);
	return 0;
}

static int watch_clocks(const struct step *step)
{
	return shown_state_watch_clocks(&step->likeness->state, step->target);
}

enum occasion {
	AT_FIRST,
	WITH_MODULES,
	EACH_ROUND,
};

static const struct {
	int (*take)(const struct step *step);
	enum occasion occasion;
} stages[] = {
	{ open_state, AT_FIRST },	 { add_core_types, AT_FIRST },
	{ look_at_modules, EACH_ROUND }, { add_module_types, WITH_MODULES },
	{ add_symbols, WITH_MODULES },	 { add_functions, WITH_MODULES },
	{ add_modules, WITH_MODULES },	 { list_events, WITH_MODULES },
	{ add_events, WITH_MODULES },	 { add_state, EACH_ROUND },
	{ watch_clocks, AT_FIRST },
};

static bool is_stage_due(const struct likeness *likeness)
{
	enum occasion occasion = stages[likeness->stage].occasion;

	return !likeness->is_whole || occasion == EACH_ROUND ||
	       (occasion == WITH_MODULES && likeness->modules_have_changed);
}

static int take_stage(const struct step *step)
{
	AUTO_WALKS walks;

	walks_remember(&walks);
	return stages[step->likeness->stage].take(step);
}

int likeness_step(struct likeness *likeness, struct target *target, struct buffer *bundle)
{
	const struct step step = { likeness, target, bundle };
	int settling = likeness->state.reader ? 0 : target_settle(target);

	if (settling)
		return settling;
	/* The sooner it sees a tick, the less the last stage has to wait. */
	if (!likeness->is_whole && likeness->state.reader)
		watch_clocks(&step);
	for (; likeness->stage < ARRAY_SIZE(stages); likeness->stage++) {
		if (!is_stage_due(likeness))
			continue;

		int result = take_stage(&step);

		if (bundle->failed)
			return error_set("out of memory");
		if (result)
			return result;
		likeness->stage_began_at = now_ns();
		if (likeness->stage + 1 < ARRAY_SIZE(stages)) {
			likeness->stage++;
			return PROGRESS_MORE;
		}
	}
	likeness->stage = 0;
	likeness->is_whole = true;
	return 0;
}

struct likeness *likeness_create(void)
{
	return allocate(1, sizeof(struct likeness));
}

void likeness_destroy(struct likeness *likeness)
{
	if (!likeness)
		return;
	shown_types_free(&likeness->types);
	shown_events_free(&likeness->events);
	buffer_free(&likeness->symbols.text);
	shown_state_free(&likeness->state);
	free(likeness);
}

void likeness_clocks(const struct likeness *likeness, int64_t *monotonic, int64_t *boot)
{
	*monotonic = likeness->state.monotonic_offset;
	*boot = likeness->state.boot_offset;
}

bool likeness_guest_has_reached(const struct likeness *likeness, uint64_t time)
{
	uint64_t monotonic, boot;

	return vitals_read_clocks(likeness->state.reader, &monotonic, &boot) || monotonic >= time;
}

int64_t likeness_clock_lag(const struct likeness *likeness)
{
	return likeness->state.lag;
}

const struct likeness_event *likeness_event(const struct likeness *likeness, uint64_t id)
{
	return shown_events_find(&likeness->events, id);
}

const struct btf *likeness_types(const struct likeness *likeness, size_t index, const char **name)
{
	if (index >= likeness->types.objects.count)
		return NULL;
	if (name)
		*name = likeness->types.objects.items[index].name;
	return likeness->types.objects.items[index].types->btf;
}

unsigned int likeness_cpus(const struct likeness *likeness)
{
	return likeness->state.cpus;
}

uint64_t likeness_now(const struct likeness *likeness)
{
	return now_ns() + likeness->state.monotonic_offset;
}

uint64_t likeness_boot_offset(const struct likeness *likeness)
{
	return likeness->state.slept;
}

const struct utsname *likeness_uname(const struct likeness *likeness)
{
	return &likeness->state.names;
}

const struct sysinfo *likeness_sysinfo(const struct likeness *likeness)
{
	return &likeness->state.summary;
}
