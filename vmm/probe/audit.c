#include "vmm/probe/audit.h"

#include <string.h>

#include "vmm/base/log.h"
#include "vmm/probe/source.h"

static bool is_intact(const struct setup *setup, struct text *text, struct slot_run *run,
		      const struct site *site)
{
	const struct source *source = sources[site->function.source];
	struct exo_ops ops;

	if (!slot_fetch(&setup->slots, run, site->slot, &ops) &&
	    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): its unions are whole words */
	    memcmp(&ops, &site->ops, sizeof(ops)) != 0)
		return false;
	return !source->is_intact || source->is_intact(setup, text, site);
}

bool audit_slots(struct setup *setup, uint32_t epoch, size_t first, size_t end)
{
	const struct runtime *runtime = &setup->runtime;
	AUTO_TEXT text = { .kernel = runtime->kernel };
	struct slot_run run = { 0 };
	bool found = false;

	for (size_t slot = first; slot < MIN(end, setup->table.by_slot.count); slot++) {
		struct site *site = setup->table.by_slot.items[slot];

		if (!site || site->state != SITE_ON || site->dirty ||
		    is_intact(setup, &text, &run, site))
			continue;
		/* A guest that gives up on us says so first, and only then takes our patches out.
		 */
		if (epoch != region_load(&runtime->shared, MEMBER(exo_shared, requests.epoch)) ||
		    !runtime_is_ours(runtime))
			break;
		log_debug("%s has been overwritten", site->function.name);
		notices_add_damage(&setup->notices, "patches");
		table_mark(&setup->table, site);
		found = true;
	}
	return found;
}
