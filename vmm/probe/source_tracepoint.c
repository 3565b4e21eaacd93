/* Tracepoints with their raw arguments: our entry stub is registered as a probe. */
#include <fnmatch.h>

#include "vmm/linux/events.h"
#include "vmm/linux/tracepoints.h"
#include "vmm/probe/module_sites.h"
#include "vmm/probe/registration.h"
#include "vmm/probe/runtime/kits.h"

struct listing {
	struct table *table;
	struct map sites; /* by the address of their tracepoint */
};

static int offer(void *context, const struct tracepoint *tracepoint)
{
	struct listing *listing = context;
	const struct function function = {
		.name = tracepoint->name,
		.module = tracepoint->module,
		.address = tracepoint->address,
		.source = SOURCE_TRACEPOINT,
		.is_instant = true,
	};
	struct site **site = map_get(&listing->sites, &function.address, sizeof(gva_t));

	if (site)
		*site = module_sites_offer(listing->table, TRACEPOINT_PREFIX, &function, NULL);
	return site && *site ? 0 : -1;
}

static int name_system(void *context, const struct trace_event *event)
{
	struct listing *listing = context;
	struct site **site = map_find(&listing->sites, &event->tracepoint, sizeof(gva_t));

	if (site)
		(*site)->system = event->system;
	return 0;
}

/* A kernel can have tracepoints and no events. */
static int list(struct table *table, const struct module *module)
{
	struct listing listing = { table, { .value_size = sizeof(struct site *) } };
	int result = tracepoints_each(table->kernel, module, offer, &listing);

	if (!result)
		events_each(table->kernel, module, name_system, &listing);
	map_free(&listing.sites);
	return result;
}

static int load(struct table *table, const struct pattern *pattern)
{
	if (pattern->probe.kind != PROBE_TRACEPOINT)
		return 0;
	return module_sites_load(table, SOURCE_TRACEPOINT, list);
}

static int refresh(struct table *table, bool watched)
{
	return module_sites_refresh(table, SOURCE_TRACEPOINT, list, watched);
}

static size_t match(const struct table *table, const struct pattern *pattern, uint8_t *marks,
		    uint8_t bit)
{
	if (pattern->probe.kind != PROBE_TRACEPOINT)
		return 0;
	return source_match_scoped(&table->others[SOURCE_TRACEPOINT], pattern, marks, bit);
}

static int describe(struct table *table, struct site *site)
{
	const struct tracepoint tracepoint = { site->own_name, site->function.module,
					       site->function.address };

	site->function.prototype = tracepoint_prototype(table->kernel, &tracepoint);
	return site->function.prototype ? 0 : -1;
}

static int check(struct setup *setup, const struct site *site)
{
	return site->function.module ? kits_check_probes(&setup->runtime, KIT_FOR_MODULES) : 0;
}

static int provide(struct setup *setup, struct site *site)
{
	struct runtime *runtime = &setup->runtime;
	struct exo_ops journal = { .address = site->function.address,
				   .resume = runtime_entry_stub(runtime, EXO_STUB_TRACEPOINT) };

	if (registration_holds(setup, site))
		return 0;
	if (site->function.module) {
		journal.setter = runtime_code(runtime, EXO_CODE_SET_PROBE);
		journal.in_module = true;
	}
	return (journal.setter ? kits_write_probes(runtime, 0) : 0) ?:
		       registration_add(setup, site, &journal);
}

static bool owns(const struct runtime *runtime, const struct exo_ops *journal)
{
	return !journal->kind &&
	       (journal->is_probe ||
		journal->resume == runtime_entry_stub(runtime, EXO_STUB_TRACEPOINT));
}

static struct site *find(struct table *table, const struct exo_ops *journal)
{
	if (module_sites_load(table, SOURCE_TRACEPOINT, list))
		return NULL;
	return registration_find(&table->others[SOURCE_TRACEPOINT], journal);
}

const struct source source_tracepoint = {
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
