#include "vmm/probe/patcher.h"

#include "vmm/base/error.h"

int patcher_check_ftrace_is_idle(const struct kernel *kernel)
{
	int locked = sites_locked(kernel);

	if (locked > 0)
		return error_of(ERROR_BUSY, "the guest's own ftrace is in the middle of an update");
	return locked;
}

static int apply(struct patching *patching, struct slot_run *unwritten, struct site *site)
{
	struct setup *setup = patching->setup;

	site->dirty = !site->slot && site->present && site->needs.wanted;
	if (!site->slot)
		return 0;
	setup->steps.failed = false;
	return sources[site->function.source]->apply(patching, site) ?:
		       slot_queue(&setup->slots, unwritten, site->slot, &site->ops);
}

static int clear_journals(struct patching *patching, struct slot_run *unwritten)
{
	const struct slots *slots = &patching->setup->slots;

	for_each_site(site, &patching->lifted) {
		site->ops.size = 0;
		/* The guest may free what these name while a task sleeps in a hook. */
		if (site->hook || site->state == SITE_OFF)
			site->ops.chain = site->ops.chain_jump = 0;
		if (slot_queue(slots, unwritten, site->slot, &site->ops))
			return -1;
	}
	patching->lifted.count = 0;
	return slots_flush(slots, unwritten);
}

static int run_batch(struct patching *patching, unsigned int detours)
{
	struct setup *setup = patching->setup;
	struct runtime *runtime = &setup->runtime;
	struct site_list *dirty = &setup->table.dirty;
	struct slot_run unwritten = { 0 };
	size_t kept = 0;
	/* The update detour must stand before the first site does, and until the last has gone. */
	int result = detours_plant(runtime, patching->pause, detours);

	patching->again = patching->blocked = false;
	for_each_site(site, dirty)
		result = result ?: apply(patching, &unwritten, site);
	if (patching->again || patching->blocked)
		detours |= runtime->detours.planted & DETOUR(EXO_DETOUR_UPDATE);
	if (lookup_flush(&patching->lookup) || result || slots_flush(&setup->slots, &unwritten) ||
	    detours_lift_and_commit(runtime, patching->pause, detours) ||
	    clear_journals(patching, &unwritten))
		result = -1;
	for_each_site(site, dirty) {
		site->dirty |= result != 0;
		if (site->dirty)
			dirty->items[kept++] = site;
	}
	dirty->count = kept;
	return result;
}

static void tell_of_yields(const struct patching *patching)
{
	struct notices *notices = &patching->setup->notices;

	if (patching->yielded == 1)
		notices_add(notices, "yielded", "%s is not traced: %s",
			    patching->first_yielded->function.name, patching->reason);
	else if (patching->yielded)
		notices_add(notices, "yielded", "%s and %zu more functions are not traced: %s",
			    patching->first_yielded->function.name, patching->yielded - 1,
			    patching->reason);
}

int patcher_run(struct setup *setup, struct pause *pause, enum patch_mode mode,
		unsigned int detours)
{
	struct patching patching = { setup, pause, mode, .lookup.table = &setup->runtime.table };
	int result = run_batch(&patching, detours);

	if (!result && patching.again)
		result = run_batch(&patching, detours);
	free((void *)patching.lifted.items);
	setup->table.generation++;
	machine_doorbell_expect(setup->runtime.machine, setup->hypercall_sites);
	tell_of_yields(&patching);
	if (!result && patching.blocked)
		return error_of(ERROR_BUSY, "a vCPU may be in the middle of a site");
	return result;
}
