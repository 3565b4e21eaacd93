/* Takes out what an earlier vmm left patched, by its journal. Its memory is used again. */
#include "vmm/probe/patch.h"
#include "vmm/trace/core.h"

struct cleanup {
	struct engine *engine;
	struct region shared;
	struct slots slots;
	size_t restored;
};

static int lift_slot(struct cleanup *cleanup, struct text *text, struct hazards *hazards,
		     struct slot_run *run, size_t slot)
{
	const struct guest *guest = &cleanup->engine->guest;
	struct patch_view view;
	struct exo_ops ops;

	if (slot_fetch(&cleanup->slots, run, slot, &ops))
		return -1;

	const struct site *site = ops.size ? table_find_callsite(&guest->table, ops.address) : NULL;

	if (!site)
		return 0;
	if (patch_look(text, &site->callsite, &ops, slot_address(&cleanup->slots, slot), &view))
		return -1;
	if (patch_lift_is_hazardous(&site->callsite, &view) &&
	    hazards_include(hazards, guest->kernel, ops.address + 4))
		return error_of(ERROR_BUSY, "a vCPU may be in the middle of a site");
	cleanup->restored += patch_is_there(&view);
	return patch_lift(text, &site->callsite, &view);
}

static int disarm_all(const struct cleanup *cleanup)
{
	gva_t resume =
		cleanup->shared.address + offsetof(struct exo_shared, steps[EXO_RESUME_STEP]);
	struct slot_run run = { 0 };
	struct exo_ops ops;

	for (size_t slot = 0; slot < slots_count(&cleanup->slots); slot++)
		if (slot_fetch(&cleanup->slots, &run, slot, &ops) ||
		    (ops.step && (ops.size || ops.step != resume) &&
		     slot_disarm(&cleanup->slots, slot, resume)))
			return -1;
	return 0;
}

static int lift_all(void *context, struct text *text, struct hazards *hazards)
{
	struct cleanup *cleanup = context;
	struct engine *engine = cleanup->engine;
	struct runtime *runtime = &engine->guest.runtime;
	struct slot_run run = { 0 };

	cleanup->restored = 0;
	if (arm_check_ftrace_is_idle(engine) || table_refresh(&engine->guest.table))
		return -1;
	for (size_t slot = 0; slot < slots_count(&cleanup->slots); slot++)
		if (lift_slot(cleanup, text, hazards, &run, slot))
			return -1;
	if (detours_set(runtime, text, hazards, 0) || detours_commit(runtime, text, 0))
		return -1;
	if (!cleanup->shared.address)
		return 0;
	return disarm_all(cleanup) ?:
				     region_store(&cleanup->shared, MEMBER(exo_shared, heartbeat), 0);
}

static int remove_probes(struct cleanup *cleanup)
{
	struct slot_run run = { 0 };
	struct exo_ops ops;
	int result = 0;

	for (size_t slot = 0; !result && slot < slots_count(&cleanup->slots); slot++) {
		result = slot_fetch(&cleanup->slots, &run, slot, &ops);
		if (!result && ops.is_probe)
			result = probe_unregister(&cleanup->engine->guest.runtime,
						  slot_address(&cleanup->slots, slot), &ops);
	}
	return result;
}

static int open_journal(struct cleanup *cleanup, struct runtime *runtime)
{
	gva_t shared = region_load(&runtime->anchor, MEMBER(exo_anchor, memory[EXO_MEMORY_SHARED]));

	if (!shared)
		return 0;
	return region_open(&cleanup->shared, runtime->kernel, shared, sizeof(struct exo_shared)) ?:
		       slots_open(&cleanup->slots, runtime, &cleanup->shared);
}

static bool journal_has_patches(const struct slots *slots)
{
	struct slot_run run = { 0 };
	struct exo_ops ops;

	for (size_t slot = 0; slot < slots_count(slots); slot++)
		if (slot_fetch(slots, &run, slot, &ops) || ops.size)
			return true;
	return false;
}

int leftovers_remove(struct engine *engine, size_t *restored)
{
	struct guest *guest = &engine->guest;
	struct runtime *runtime = &guest->runtime;
	struct cleanup cleanup = { .engine = engine };
	int result = 0;

	if (runtime->found && !guest->cleaned) {
		result = open_journal(&cleanup, runtime);
		/* Release 0.1.0 wrote a batch by address, so any part of one may be there. */
		detours_adopt_strays(runtime);
		if (!result && (runtime->planted || journal_has_patches(&cleanup.slots)))
			result = runtime_change(runtime, lift_all, &cleanup);
		result = result ?: remove_probes(&cleanup);
		/*
		 * A call that it asked for may yet put memory where we are about to look for some.
		 */
		if (!result && !runtime->outdated)
			result = service_settle(runtime);
	}
	guest->cleaned = !result;
	*restored = cleanup.restored;
	slots_close(&cleanup.slots);
	region_close(&cleanup.shared);
	return result;
}
