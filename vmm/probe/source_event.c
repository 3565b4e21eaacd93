/*
 * Trace events with the guest's own fields. A probe of ours on the tracepoint has the guest fill in
 * the record: see guest/common/event.c.
 */
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/linux/events.h"
#include "vmm/linux/structs.h"
#include "vmm/probe/hooks.h"
#include "vmm/probe/module_sites.h"
#include "vmm/probe/registration.h"
#include "vmm/probe/runtime/kits.h"

/* It fires while the kernel boots and when a module is loaded. */
#define QUIET_EVENT "initcall:initcall_finish"

/* A module's fields are read at once, since it may have been rebuilt with others. */
static int offer(void *context, const struct trace_event *event)
{
	struct table *table = context;
	struct function function = { event->name, event->module, event->tracepoint,
				     .source = SOURCE_EVENT, .is_instant = true };
	char prefix[PROBE_NAME_SIZE];

	if (!event->tracepoint)
		return 0;
	if (event->module)
		function.prototype = event_prototype(table->kernel, &table->spellings, event);
	snprintf(prefix, sizeof(prefix), "%s:", event->system);

	struct site *site =
		module_sites_offer(table, prefix, &function,
				   function.prototype ? function.prototype->event->fields : NULL);

	if (!site)
		return -1;
	site->system = event->system;
	site->subject = event->call;
	return 0;
}

static int list(struct table *table, const struct module *module)
{
	return events_each(table->kernel, module, offer, table);
}

static bool may_mean_events(const struct pattern *pattern)
{
	return pattern->probe.kind == PROBE_EVENT || pattern->probe.kind == PROBE_EITHER;
}

static int load(struct table *table, const struct pattern *pattern)
{
	if (!may_mean_events(pattern) || !module_sites_load(table, SOURCE_EVENT, list))
		return 0;
	/* A module's functions can be traced in a kernel without events. */
	return pattern->probe.kind == PROBE_EITHER && error_kind() == ERROR_UNSUPPORTED ? 0 : -1;
}

static int refresh(struct table *table, bool watched)
{
	return module_sites_refresh(table, SOURCE_EVENT, list, watched);
}

static size_t match(const struct table *table, const struct pattern *pattern, uint8_t *marks,
		    uint8_t bit)
{
	if (!may_mean_events(pattern))
		return 0;
	return source_match_scoped(&table->others[SOURCE_EVENT], pattern, marks, bit);
}

static struct trace_event event_of(const struct site *site)
{
	return (struct trace_event){ site->system, site->own_name, site->function.module,
				     site->subject, site->function.address };
}

/* 0 where the guest's code could not pass them on. */
static uint32_t probe_words(struct kernel *kernel, const struct site *site)
{
	const struct trace_event event = event_of(site);
	uint32_t words = event_probe_words(kernel, &event);

	return words <= EXO_MAX_PROBE_WORDS ? words : 0;
}

static int describe(struct table *table, struct site *site)
{
	const struct trace_event event = event_of(site);

	site->function.prototype = event_prototype(table->kernel, &table->spellings, &event);
	return site->function.prototype ? 0 : -1;
}

static int check(struct setup *setup, const struct site *site)
{
	unsigned int uses = KIT_FOR_EVENTS | (site->function.module ? KIT_FOR_MODULES : 0) |
			    (hooks_can_see_records(setup) ? 0 : KIT_FOR_FETCHING);
	struct kernel *kernel = setup->runtime.kernel;
	int result = kits_check_probes(&setup->runtime, uses);

	if (!result && !site->registered &&
	    event_formatter(kernel, site->subject, site->function.address) &&
	    !probe_words(kernel, site))
		result = error_of(ERROR_UNSUPPORTED, "the number of its arguments is not known");
	if (!result)
		return 0;
	return error_context("cannot trace %s, though tp:%s gives its raw arguments",
			     site->function.name, site->own_name);
}

static uint32_t quiet_event(const struct table *table)
{
	const struct site *chosen = NULL;

	for_each_site(site, &table->others[SOURCE_EVENT])
		if (!chosen || !strcmp(site->function.name, QUIET_EVENT))
			chosen = site;
	return member_read(table->kernel, chosen ? chosen->subject : 0, "trace_event_call",
			   "event.type");
}

/* The data of located fields follow each other in the order of the fields. */
static void note_size(const struct prototype *prototype, struct exo_ops *ops)
{
	ops->fixed_size = prototype->event->size;
	for (size_t i = 0; i < prototype->count; i++) {
		const struct parameter *field = &prototype->parameters[i];

		if (field->place == PLACE_RECORD)
			continue;
		ops->last_location = field->offset;
		ops->location_base =
			field->place == PLACE_RELATIVE ? field->offset + field->size : 0;
	}
}

static int provide(struct setup *setup, struct site *site)
{
	struct runtime *runtime = &setup->runtime;

	if (registration_holds(setup, site))
		return 0;

	struct exo_ops journal = {
		.resume = runtime_entry_stub(runtime, EXO_STUB_TRACEPOINT),
		.formatter =
			event_formatter(runtime->kernel, site->subject, site->function.address),
		.event_call = site->subject,
		.setter = runtime_code(runtime, EXO_CODE_SET_PROBE),
		.address = site->function.address,
		.kind = EXO_SITE_EVENT,
		.in_module = site->function.module != NULL,
	};

	note_size(site->function.prototype, &journal);
	journal.probe_words = probe_words(runtime->kernel, site);
	/* Its module has gone since the sites were read. */
	if (!journal.formatter || !journal.probe_words) {
		site->registered = false;
		return 0;
	}
	return kits_write_probes(runtime, runtime->has_quiet_event ? 0 : quiet_event(&setup->table)) ?:
		       registration_add(setup, site, &journal);
}

static bool owns(const struct runtime *runtime, const struct exo_ops *journal)
{
	return journal->kind == EXO_SITE_EVENT;
}

static struct site *find(struct table *table, const struct exo_ops *journal)
{
	if (module_sites_load(table, SOURCE_EVENT, list))
		return NULL;
	return registration_find(&table->others[SOURCE_EVENT], journal);
}

const struct source source_event = {
	.load = load,
	.refresh = refresh,
	.match = match,
	.describe = describe,
	.check = check,
	.provide = provide,
	.apply = registration_apply,
	.withdraw = registration_withdraw,
	.owns = owns,
	.find = find,
};
