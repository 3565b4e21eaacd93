#include "vmm/probe/registration.h"

#include <errno.h>

#include "vmm/base/error.h"
#include "vmm/linux/structs.h"
#include "vmm/probe/plan.h"
#include "vmm/probe/runtime/memory.h"

#define MOST_PROBES 4096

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

bool registration_holds(const struct setup *setup, const struct site *site)
{
	return site->registered &&
	       (!site->function.module || is_registered(setup->runtime.kernel, &site->ops,
							slot_address(&setup->slots, site->slot)));
}

/* A setter of ours sees for itself what there is to do. */
static struct service_call call_for(const struct runtime *runtime, const struct exo_ops *journal,
				    gva_t ops_address, bool on)
{
	const char *name = on ? "tracepoint_probe_register" : "tracepoint_probe_unregister";

	if (journal->setter)
		return (struct service_call){ journal->setter,
					      { ops_address, on },
					      .patches_text = journal->kind != EXO_SITE_SAMPLER &&
							      journal->kind != EXO_SITE_WATCH };
	return (struct service_call){ runtime_needs(runtime, name, NULL),
				      { journal->address, journal->resume, ops_address },
				      .patches_text = true };
}

int registration_write(struct setup *setup, struct site *site, const struct exo_ops *journal)
{
	site->state = SITE_OFF;
	site->ops = *journal;
	site->ops.step = steps_get(&setup->steps, (struct exo_step){ .code = EXO_CODE_RESUME });
	site->ops.is_probe = true;
	return slot_write(&setup->slots, site->slot, &site->ops);
}

/* Writes the journal, unless a call that we gave up on has left the probe there. */
static int prepare(struct setup *setup, struct site *site, const struct exo_ops *journal)
{
	/* The kernel allocates with GFP_KERNEL for this. Asking settles the service too. */
	int result = memory_check_room(&setup->runtime, 0);

	if (result)
		return result;
	site->registered = site->ops.is_probe && site->ops.address == journal->address &&
			   journal->address &&
			   is_registered(setup->runtime.kernel, &site->ops,
					 slot_address(&setup->slots, site->slot));
	return site->registered ? 0 : registration_write(setup, site, journal);
}

int registration_add(struct setup *setup, struct site *site, const struct exo_ops *journal)
{
	struct runtime *runtime = &setup->runtime;
	struct service_call call =
		call_for(runtime, journal, slot_address(&setup->slots, site->slot), true);
	int result = call.function ? 0 : -1;

	if (!result && !service_awaits(runtime, &call))
		result = prepare(setup, site, journal);
	if (result || site->registered)
		return result;
	result = service_call(runtime, &call);

	int failure = -(int)call.result;

	site->registered = !result && (!failure || failure == EEXIST);
	if (!result && !site->registered)
		notices_add(&setup->notices, "yielded",
			    "%s is not traced: the guest refused a probe with %s",
			    site->function.name, strerrorname_np(failure) ?: "an unknown error");
	return result;
}

int registration_apply(struct patching *patching, struct site *site)
{
	plan_site(patching->setup, site);

	bool works = site->registered && site->path != PATH_NONE && !patching->setup->steps.failed;

	site->state = works ? SITE_ON : SITE_OFF;
	return 0;
}

int registration_withdraw(struct runtime *runtime, gva_t ops_address, const struct exo_ops *journal)
{
	struct service_call call = call_for(runtime, journal, ops_address, false);

	if (!service_awaits(runtime, &call)) {
		int result = call.function ? service_settle(runtime) : -1;

		if (result ||
		    (!journal->setter && !is_registered(runtime->kernel, journal, ops_address)))
			return result;
	}
	return service_call(runtime, &call);
}

struct site *registration_find(const struct site_list *sites, const struct exo_ops *journal)
{
	for_each_site(site, sites)
		if (site->present && site->function.address == journal->address)
			return site;
	return NULL;
}
