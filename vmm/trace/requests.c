/* What the guest waits for: its own ftrace updates, new modules, and its end. */
#include "vmm/trace/core.h"

#define REQUEST(member) MEMBER(exo_shared, requests.member)

static bool update_waits(const struct guest *guest, uint32_t *update)
{
	*update = region_load(&guest->runtime.shared, REQUEST(update));
	return *update != region_load(&guest->runtime.shared, REQUEST(update_reply));
}

/* Before an update, we leave the sites that it may touch. After it, we come back and chain. */
static size_t mark_for_update(struct table *table, bool begins)
{
	size_t count = 0;

	for_each_site(site, &table->by_slot) {
		if (begins ? site->in_use && site->ops.size :
			     site->state == SITE_ASIDE || site->state == SITE_YIELDED) {
			table_mark(table, site);
			count++;
		}
	}
	return count;
}

static int serve_update(void *context, struct text *text, struct hazards *hazards)
{
	struct engine *engine = context;
	struct guest *guest = &engine->guest;
	uint32_t update;

	/* If the guest has stopped waiting, the epoch will say so. */
	if (!update_waits(guest, &update))
		return 0;

	bool begins = update % 2;

	prepare_beat(engine);
	engine_lock(engine);

	int result = table_refresh(&guest->table);

	if (!result) {
		mark_for_update(&guest->table, begins);
		result = patcher_run(engine, text, hazards, begins ? PATCH_STEP_ASIDE : PATCH_ALL,
				     guest->runtime.planted);
	}
	engine_unlock(engine);
	arm_account(engine);
	return result ?: region_store(&guest->runtime.shared, REQUEST(update_reply), update);
}

static int answer_update(struct engine *engine)
{
	struct guest *guest = &engine->guest;
	uint32_t update;

	if (!update_waits(guest, &update))
		return 0;
	if (update % 2 == 0 && !mark_for_update(&guest->table, false))
		return region_store(&guest->runtime.shared, REQUEST(update_reply), update);
	return runtime_change(&guest->runtime, serve_update, engine) < 0 ? -1 : 0;
}

static int answer_leaving(struct engine *engine)
{
	struct guest *guest = &engine->guest;

	/* An attached guest's memory goes with its QEMU, so this is the last chance to read it. */
	engine_catch_up(engine);
	guest->read_to_the_end = boot_state_is(guest->kernel, "SYSTEM_POWER_OFF") ||
				 boot_state_is(guest->kernel, "SYSTEM_HALT");
	if (guest->read_to_the_end)
		return region_store(&guest->runtime.shared, REQUEST(leaving), 0);
	if (engine->options.leaving)
		engine->options.leaving(engine->options.context);
	guest->left_in_order = true;
	/* Our last write: nothing will wait for us any more. */
	region_store(&guest->runtime.shared, MEMBER(exo_shared, heartbeat), 0);
	return error_of(ERROR_GUEST_GONE, "the guest is restarting");
}

/* A module that comes back to the same address has the same sites, without our patches. */
static int arm_afresh(struct engine *engine, bool only_modules)
{
	struct table *table = &engine->guest.table;

	if (sites_refresh(engine))
		return -1;
	for_each_site(site, &table->by_slot)
		if (site->present && (site->function.module || !only_modules) &&
		    (site->bindings.count || site->hook))
			table_mark(table, site);
	engine->guest.unarmed = true;
	return table->dirty.count ? arm(engine, NULL) : 0;
}

static int answer_modules(struct engine *engine, const struct exo_requests *requests)
{
	static const uint64_t none[EXO_MODULE_SLOTS];

	if (!memcmp(requests->modules, none, sizeof(none)))
		return 0;

	engine->guest.module_waits = true;

	int result = arm_afresh(engine, true);

	engine->guest.module_waits = false;
	for (size_t i = 0; i < EXO_MODULE_SLOTS && engine->phase == PHASE_RUNNING; i++)
		if (requests->modules[i])
			region_store(&engine->guest.runtime.shared, REQUEST(modules[i]), 0);
	return result;
}

static int answer_epoch(struct engine *engine, uint32_t epoch, uint64_t away_ns)
{
	engine->guest.epoch = epoch;
	for_each_tracer(tracer, engine)
		tracer->info.counters.muted_ns += away_ns;
	engine_notice(engine, "resumed",
		      "vmm did not answer in time, so the guest went on without it and calls may "
		      "have been missed; arming the tracers again");
	return arm_afresh(engine, false);
}

int requests_serve(struct engine *engine, bool everything)
{
	struct guest *guest = &engine->guest;
	struct exo_requests requests;
	int result = 0;

	if (region_read(&guest->runtime.shared, offsetof(struct exo_shared, requests), &requests,
			sizeof(requests)))
		return -1;
	if (requests.leaving)
		return answer_leaving(engine);
	prepare_beat(engine);
	if (requests.update != requests.update_reply && !guest->serving) {
		guest->serving = true;
		result = answer_update(engine);
		guest->serving = false;
	}
	if (result || !everything)
		return result;
	if (requests.epoch != guest->epoch)
		result = answer_epoch(engine, requests.epoch, engine->longest_gap + 1);
	return result ?: answer_modules(engine, &requests);
}
