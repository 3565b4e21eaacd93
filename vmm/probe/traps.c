#include "vmm/probe/traps.h"

#include "vmm/base/error.h"
#include "vmm/linux/structs.h"
#include "vmm/probe/hooks.h"
#include "vmm/probe/registration.h"
#include "vmm/probe/runtime/memory.h"

static bool has_booted(const struct kernel *kernel)
{
	int64_t scheduling;

	return !enumerator_find(kernel, "SYSTEM_SCHEDULING", &scheduling, NULL) ||
	       (int64_t)kernel_number(kernel, core_symbol(kernel, "system_state"), 4) > scheduling;
}

bool traps_follow_boot(struct setup *setup, bool is_announced)
{
	if ((setup->boot != BOOT_AWAITED && setup->boot != BOOT_AWAITED_FROM_GATE) ||
	    (!is_announced && !has_booted(setup->runtime.kernel)))
		return false;
	setup->boot = BOOT_PASSED;
	for_each_site(site, &setup->table.by_slot)
		if (function_is_trap(&site->function))
			table_mark(&setup->table, site);
	return true;
}

static bool awaits_boot(struct setup *setup)
{
	if (setup->boot == BOOT_UNASKED && runtime_at_gate(&setup->runtime))
		setup->boot = BOOT_AWAITED_FROM_GATE;
	else if (setup->boot == BOOT_UNASKED)
		setup->boot = has_booted(setup->runtime.kernel) ? BOOT_PASSED : BOOT_AWAITED;
	return setup->boot != BOOT_PASSED;
}

/* Nothing tells us when a module goes. */
static bool module_is_there(struct kernel *kernel, const struct function *function)
{
	modules_refresh(kernel);

	const struct module *module = module_at(kernel, function->address);

	return module && module->name == function->module && module->state != MODULE_GOING;
}

/* A module may be back in its old place without its trap. The guest's setter sees that. */
bool traps_are_due(struct setup *setup, struct site *site)
{
	const struct service_call *pending = service_pending(&setup->runtime);

	if (pending && pending->arguments[0] == slot_address(&setup->slots, site->slot) &&
	    pending->arguments[1])
		return true;
	site->trap.is_passed_over = site->muted;
	if (site->muted || awaits_boot(setup) || (site->trap.is_refused && site->needs.wanted))
		return false;
	return site->function.module ? module_is_there(setup->runtime.kernel, &site->function) :
				       !site->registered;
}

static int write_journal(struct setup *setup, struct site *site, const struct exo_ops *journal)
{
	/* The kernel allocates with GFP_KERNEL for this. Asking settles the service too. */
	int result = memory_check_room(&setup->runtime, 0);

	if (result || (site->ops.is_probe && site->ops.target == journal->target &&
		       site->ops.module == journal->module))
		return result;
	return registration_write(setup, site, journal);
}

int traps_set(struct setup *setup, struct site *site, const struct exo_ops *journal, int *refusal)
{
	struct service_call call = { journal->setter,
				     { slot_address(&setup->slots, site->slot), true },
				     .patches_text = journal->kind == EXO_SITE_KPROBE };
	int result =
		service_awaits(&setup->runtime, &call) ? 0 : write_journal(setup, site, journal);

	result = result ?: service_call(&setup->runtime, &call);
	*refusal = !result && (int)call.result < 0 ? -(int)call.result : 0;
	if (result)
		return result;
	if (!site->registered)
		site->trap.seen = 0;
	site->registered = !*refusal;
	site->trap.is_refused = false;
	site->trap.index = call.result;
	table_mark(&setup->table, site);
	return 0;
}

int traps_give_up(struct setup *setup, struct site *site, bool peers)
{
	if (!site->needs.wanted && !peers)
		return error_context("cannot trace %s", site->function.name);
	site->trap.is_refused = true;
	notices_add(&setup->notices, "yielded", "%s is not traced%s: %s", site->function.name,
		    peers ? " everywhere" : "", error_text());
	return 0;
}

int traps_apply(struct patching *patching, struct site *site)
{
	struct setup *setup = patching->setup;

	registration_apply(patching, site);
	/* Its time begins with the hook, as that of a function begins with the gate. */
	if (setup->boot == BOOT_AWAITED_FROM_GATE && site->path != PATH_NONE &&
	    hooks_have(setup, HOOK_BOOTED))
		site->state = SITE_ON;
	/* A new tracer has unmuted it, too late for this change. */
	site->dirty |= site->trap.is_passed_over && site_is_wanted(site) && !site->muted;
	return 0;
}
