/* The kernel's tracepoints: our entry stub is registered as a probe, with the site's ops as data.
 */
#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/probe/plan.h"
#include "vmm/probe/runtime/memory.h"
#include "vmm/probe/source.h"

#define MOST_PROBES 4096

/* The table gets them in the kernel's order. */
static int add_sites(struct table *table)
{
	const struct tracepoint *tracepoints;
	size_t count;

	if (tracepoints_read(table->kernel, &tracepoints, &count))
		return -1;
	for (size_t i = table->present[SOURCE_TRACEPOINT].count; i < count; i++) {
		const struct function function = {
			.name = tracepoints[i].name,
			.address = tracepoints[i].address,
			.prototype = tracepoints[i].prototype,
			.source = SOURCE_TRACEPOINT,
			.is_instant = true,
		};

		if (table_add(table, TRACEPOINT_PREFIX, &function))
			return -1;
	}
	return 0;
}

static int load(struct table *table, const struct pattern *pattern)
{
	if (pattern->probe.kind == PROBE_FUNCTION)
		return 0;
	/* A module's functions can be traced in a kernel without tracepoints. */
	if (add_sites(table))
		return pattern->probe.kind == PROBE_TRACEPOINT ? -1 : 0;
	if (pattern->probe.scope[0])
		tracepoints_find_systems(table->kernel);
	return 0;
}

static bool in_system(const struct pattern *pattern, const struct tracepoint *tracepoint)
{
	if (pattern->probe.kind == PROBE_TRACEPOINT && pattern_in_module(pattern, NULL))
		return true;
	return tracepoint->system && !fnmatch(pattern->probe.scope, tracepoint->system, 0);
}

static size_t match(const struct table *table, const struct pattern *pattern, uint8_t *marks,
		    uint8_t bit)
{
	const struct site_list *sites = &table->present[SOURCE_TRACEPOINT];
	const struct tracepoint *tracepoints;
	size_t count = 0, total;

	if (pattern->probe.kind == PROBE_FUNCTION || !sites->count ||
	    tracepoints_read(table->kernel, &tracepoints, &total))
		return 0;
	for (size_t i = 0; i < sites->count; i++)
		if (pattern_matches(pattern, tracepoints[i].name) &&
		    in_system(pattern, &tracepoints[i]))
			count += source_mark(sites->items[i], marks, bit);
	return count;
}

/* The kernel warns of an attempt to add a probe twice, or to remove one that is not there. */
static bool is_registered(const struct kernel *kernel, const struct exo_ops *ops, gva_t ops_address)
{
	struct member list, function, data;
	struct type probe;
	gva_t at, words[2];

	if (struct_member(kernel, "tracepoint", "funcs", &list) ||
	    !type_find(kernel, "struct tracepoint_func", &probe) ||
	    !type_member(probe, "func", &function) || !type_member(probe, "data", &data) ||
	    kernel_read(kernel, ops->address + list.offset, &at, sizeof(at)))
		return false;
	for (size_t i = 0; at && i < MOST_PROBES; i++, at += type_size(probe)) {
		if (kernel_read(kernel, at + function.offset, &words[0], sizeof(gva_t)) ||
		    !words[0] || kernel_read(kernel, at + data.offset, &words[1], sizeof(gva_t)))
			break;
		if (words[0] == ops->resume && words[1] == ops_address)
			return true;
	}
	return false;
}

/* Writes the journal, unless a call that we gave up on has left the probe there. */
static int prepare(struct setup *setup, struct site *site, const struct service_call *call)
{
	/* The kernel allocates its list of probes with GFP_KERNEL. Asking settles the service too.
	 */
	int result = memory_check_room(&setup->runtime, 0);

	if (result)
		return result;
	site->registered = site->ops.is_probe &&
			   is_registered(setup->runtime.kernel, &site->ops, call->arguments[2]);
	if (site->registered)
		return 0;
	site->ops = (struct exo_ops){
		.address = call->arguments[0],
		.resume = call->arguments[1],
		.step = steps_get(&setup->steps, (struct exo_step){ .code = EXO_CODE_RESUME }),
		.is_probe = true,
	};
	return slot_write(&setup->slots, site->slot, &site->ops);
}

static int provide(struct setup *setup, struct site *site)
{
	struct runtime *runtime = &setup->runtime;

	if (site->registered)
		return 0;

	struct service_call call = {
		.function = runtime_needs(runtime, "tracepoint_probe_register", NULL),
		.arguments = { site->function.address,
			       runtime_entry_stub(runtime, EXO_STUB_TRACEPOINT),
			       slot_address(&setup->slots, site->slot) },
		.patches_text = true,
	};
	int result = call.function ? 0 : -1;

	if (!result && !service_awaits(runtime, &call))
		result = prepare(setup, site, &call);
	if (result || site->registered)
		return result;
	result = service_call(runtime, &call);
	site->registered = !result && (!(int)call.result || (int)call.result == -EEXIST);
	if (!result && !site->registered)
		notices_add(&setup->notices, "yielded",
			    "%s is not traced: the guest refused a probe with %s",
			    site->function.name,
			    strerrorname_np(-(int)call.result) ?: "an unknown error");
	return result;
}

static int apply(struct patching *patching, struct site *site)
{
	plan_site(patching->setup, site);

	bool works = site->registered && site->path != PATH_NONE && !patching->setup->steps.failed;

	site->state = works ? SITE_ON : SITE_OFF;
	return 0;
}

static int withdraw(struct runtime *runtime, gva_t ops_address, const struct exo_ops *journal)
{
	struct service_call call = {
		.function = runtime_needs(runtime, "tracepoint_probe_unregister", NULL),
		.arguments = { journal->address, journal->resume, ops_address },
		.patches_text = true,
	};

	if (!service_awaits(runtime, &call)) {
		int result = call.function ? service_settle(runtime) : -1;

		if (result || !is_registered(runtime->kernel, journal, ops_address))
			return result;
	}
	return service_call(runtime, &call);
}

static bool owns(const struct runtime *runtime, const struct exo_ops *journal)
{
	return journal->is_probe ||
	       journal->resume == runtime_entry_stub(runtime, EXO_STUB_TRACEPOINT);
}

static struct site *find(struct table *table, const struct exo_ops *journal)
{
	if (!add_sites(table))
		for_each_site(site, &table->present[SOURCE_TRACEPOINT])
			if (site->function.address == journal->address)
				return site;
	return NULL;
}

const struct source source_tracepoint = { load, match, provide, apply, withdraw, owns, find, NULL };
