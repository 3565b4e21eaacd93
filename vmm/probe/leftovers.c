#include "vmm/probe/leftovers.h"

#include "vmm/base/error.h"
#include "vmm/probe/patch.h"
#include "vmm/probe/patcher.h"

static int lift_slot(struct leftovers *leftovers, struct setup *setup, struct slot_run *run,
		     size_t slot)
{
	struct pause *pause = &setup->runtime.pause;
	struct patch_view view;
	struct exo_ops ops;

	if (slot_fetch(&leftovers->slots, run, slot, &ops))
		return -1;

	const struct site *site = ops.size ? table_find_callsite(&setup->table, ops.address) : NULL;

	if (!site)
		return 0;
	if (patch_look(&pause->text, &site->callsite, &ops, slot_address(&leftovers->slots, slot),
		       &view))
		return -1;
	if (patch_lift_is_hazardous(&site->callsite, &view) &&
	    hazards_include(&pause->hazards, setup->runtime.kernel, ops.address + 4))
		return error_of(ERROR_BUSY, "a vCPU may be in the middle of a site");
	leftovers->restored += patch_is_there(&view);
	return patch_lift(&pause->text, &site->callsite, &view);
}

static int turn_all_off(const struct leftovers *leftovers)
{
	gva_t resume =
		leftovers->shared.address + offsetof(struct exo_shared, steps[EXO_RESUME_STEP]);
	struct slot_run run = { 0 };
	struct exo_ops ops;

	for (size_t slot = 0; slot < slots_count(&leftovers->slots); slot++)
		if (slot_fetch(&leftovers->slots, &run, slot, &ops) ||
		    (ops.step && (ops.size || ops.step != resume) &&
		     slot_turn_off(&leftovers->slots, slot, resume)))
			return -1;
	return 0;
}

static int lift_all(struct leftovers *leftovers, struct setup *setup)
{
	struct runtime *runtime = &setup->runtime;
	struct slot_run run = { 0 };

	leftovers->restored = 0;
	if (patcher_check_ftrace_is_idle(runtime->kernel) || table_refresh(&setup->table))
		return -1;
	for (size_t slot = 0; slot < slots_count(&leftovers->slots); slot++)
		if (lift_slot(leftovers, setup, &run, slot))
			return -1;
	if (detours_set(runtime, &runtime->pause, 0))
		return -1;
	if (!leftovers->shared.address)
		return 0;
	return turn_all_off(leftovers) ?:
		       region_store(&leftovers->shared, MEMBER(exo_shared, heartbeat), 0);
}

static int withdraw_all(struct leftovers *leftovers, struct runtime *runtime)
{
	struct slot_run run = { 0 };
	struct exo_ops ops;

	for (; leftovers->next_slot < slots_count(&leftovers->slots); leftovers->next_slot++) {
		if (slot_fetch(&leftovers->slots, &run, leftovers->next_slot, &ops))
			return -1;

		const struct source *source =
			ops.is_probe ? source_of_journal(runtime, &ops) : NULL;
		gva_t address = slot_address(&leftovers->slots, leftovers->next_slot);
		int result =
			source && source->withdraw ? source->withdraw(runtime, address, &ops) : 0;

		if (!result && source)
			result = slot_clear_probe(&leftovers->slots, leftovers->next_slot);
		if (result)
			return result;
	}
	/* A call that it asked for may yet put memory where we are about to look for some. */
	return runtime->anchor_state == ANCHOR_OUTDATED ? 0 : service_settle(runtime);
}

static int open_journal(struct leftovers *leftovers, struct runtime *runtime)
{
	gva_t shared = region_load(&runtime->anchor, MEMBER(exo_anchor, memory[EXO_MEMORY_SHARED]));

	if (!shared)
		return 0;
	return region_open(&leftovers->shared, runtime->kernel, shared, EXO_SHARED_BY_ALL) ?:
		       slots_open(&leftovers->slots, runtime, &leftovers->shared);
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

static int run_stage(struct leftovers *leftovers, struct setup *setup)
{
	struct runtime *runtime = &setup->runtime;
	struct pause *pause = &runtime->pause;

	switch (leftovers->stage) {
	case LEFTOVERS_UNSEEN:
		/* Release 0.1.0 wrote a batch by address, so any part of one may be there. */
		detours_adopt_strays(runtime);
		return open_journal(leftovers, runtime);
	case LEFTOVERS_LIFTING:
		if (!runtime->detours.planted && !journal_has_patches(&leftovers->slots))
			return 0;
		return pause_begin(runtime, pause) ?:
			       pause_end(runtime, pause, lift_all(leftovers, setup));
	default:
		return withdraw_all(leftovers, runtime);
	}
}

int leftovers_remove(struct leftovers *leftovers, struct setup *setup)
{
	int result = 0;

	while (setup->runtime.inherited && leftovers->stage != LEFTOVERS_GONE &&
	       !(result = run_stage(leftovers, setup)))
		leftovers->stage++;
	/* What was counted in a batch that has not landed. */
	if (leftovers->stage == LEFTOVERS_LIFTING)
		leftovers->restored = 0;
	if (!result)
		leftovers_free(leftovers);
	return result;
}

void leftovers_free(struct leftovers *leftovers)
{
	slots_close(&leftovers->slots);
	region_close(&leftovers->shared);
}

int leftovers_adopt_slots(struct setup *setup)
{
	struct site_list *by_slot = &setup->table.by_slot;
	struct lookup lookup = { .table = &setup->runtime.table };
	struct slot_run run = { 0 };
	struct exo_ops ops;

	if (vector_reserve(by_slot, slots_count(&setup->slots)))
		return -1;
	by_slot->count = slots_count(&setup->slots);
	for (size_t slot = SLOT_CALIBRATION + 1; slot < by_slot->count; slot++) {
		if (slot_fetch(&setup->slots, &run, slot, &ops))
			return -1;

		const struct source *source =
			ops.address ? source_of_journal(&setup->runtime, &ops) : NULL;
		struct site *site = source ? source->find(&setup->table, &ops) : NULL;

		if (site && !site->slot) {
			site->slot = slot;
			by_slot->items[slot] = site;
		} else if (ops.address && !site) {
			lookup_remove(&lookup, ops.resume, slot_address(&setup->slots, slot));
		}
	}
	setup->free_slot = SLOT_CALIBRATION + 1;
	return lookup_flush(&lookup);
}
