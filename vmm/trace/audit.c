/* Compares the guest's copy of the table, and the patched text, with what we last wrote. */
#include "vmm/probe/patch.h"
#include "vmm/trace/core.h"

#define SLOTS_PER_TURN 1024

/* Text that the guest may have freed says nothing, and neither does what cannot be read. */
static bool is_intact(const struct guest *guest, struct text *text, struct slot_run *run,
		      const struct site *site)
{
	struct patch_view view;
	struct exo_ops ops;

	if (!slot_fetch(&guest->slots, run, site->slot, &ops) &&
	    memcmp(&ops, &site->ops, sizeof(ops)) != 0)
		return false;
	if (site->transient || site->function.is_tracepoint ||
	    patch_look(text, &site->callsite, &site->ops, slot_address(&guest->slots, site->slot),
		       &view))
		return true;
	return view.text_is_ours && (view.literal_is_ours || !site->callsite.literal);
}

/* A guest that gives up on us says so first, and only then takes our patches out. */
static bool has_given_up(const struct guest *guest)
{
	return guest->epoch !=
	       region_load(&guest->runtime.shared, MEMBER(exo_shared, requests.epoch));
}

static void audit(struct engine *engine, size_t first, size_t end)
{
	struct guest *guest = &engine->guest;
	AUTO_TEXT text = { .kernel = guest->kernel };
	struct slot_run run = { 0 };

	if (engine->phase != PHASE_RUNNING || !guest->ready)
		return;
	for (size_t slot = first; slot < MIN(end, guest->table.by_slot.count); slot++) {
		struct site *site = guest->table.by_slot.items[slot];

		if (!site || site->state != SITE_ON || site->dirty ||
		    is_intact(guest, &text, &run, site))
			continue;
		if (has_given_up(guest) || !runtime_is_ours(&guest->runtime))
			return;
		log_debug("%s has been overwritten", site->function.name);
		engine_report_damage(engine, "patches");
		table_mark(&guest->table, site);
		guest->unarmed = true;
	}
}

void audit_next(struct engine *engine)
{
	struct guest *guest = &engine->guest;

	if (guest->audited >= guest->table.by_slot.count)
		guest->audited = 0;
	audit(engine, guest->audited, guest->audited + SLOTS_PER_TURN);
	guest->audited += SLOTS_PER_TURN;
}

void audit_all(struct engine *engine)
{
	audit(engine, 0, SIZE_MAX);
}
