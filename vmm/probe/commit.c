#include "vmm/probe/commit.h"

#include "vmm/probe/bringup.h"
#include "vmm/probe/hooks.h"
#include "vmm/probe/patcher.h"
#include "vmm/probe/plan.h"
#include "vmm/probe/runtime/table_memory.h"

/* Of work in one go, while the socket and the guest's requests wait. */
#define TURN_NS (10 * NS_PER_MS)
#define SITES_PER_LOOK 16

void commit_begin(struct commit *commit, struct probes *probes)
{
	*commit = (struct commit){ .probes = probes };
}

int commit_add(struct commit *commit, struct site *site)
{
	commit->newcomers++;
	return vector_push(&commit->sites, site);
}

/* Sites that are wanted already may have been passed over, as while the guest was paused. */
static int complete_list(struct commit *commit)
{
	struct setup *setup = &commit->probes->setup;

	commit->sites.count = commit->newcomers;
	lock_write(&setup->target->lock);

	int result = hooks_list(setup, &commit->sites);

	unlock_write(&setup->target->lock);
	commit->slots = commit->newcomers ? setup_slots_needed(setup, &commit->sites) : 0;
	for (size_t i = 0; !result && commit->probes->lags && i < setup->table.all.count; i++)
		if (site_is_wanted(setup->table.all.items[i]))
			result = vector_push(&commit->sites, setup->table.all.items[i]);
	return result;
}

static int provide_site(struct setup *setup, struct site *site)
{
	int result = site->slot ? 0 : setup_assign_slot(setup, site);

	result = result ?: sources[site->function.source]->provide(setup, site);
	if (!result && site->state == SITE_OFF && site_is_wanted(site))
		table_mark(&setup->table, site);
	return result;
}

static int provide_sites(struct commit *commit)
{
	uint64_t began = now_ns();

	while (commit->next < commit->sites.count) {
		int result =
			provide_site(&commit->probes->setup, commit->sites.items[commit->next]);

		if (result)
			return result;
		if (++commit->next % SITES_PER_LOOK == 0 && now_ns() - began > TURN_NS)
			return PROGRESS_MORE;
	}
	return 0;
}

static int run_stage(struct commit *commit)
{
	struct setup *setup = &commit->probes->setup;

	switch (commit->stage) {
	case COMMIT_BRINGING_UP:
		return bringup_advance(commit->probes) ?: complete_list(commit);
	case COMMIT_CHECKING_ROOM:
		return setup_check_room(setup, commit->slots);
	default:
		return table_memory_grow(&setup->runtime, commit->slots);
	}
}

int commit_provide(struct commit *commit)
{
	int result = 0;

	while (commit->stage != COMMIT_PROVIDING && !(result = run_stage(commit)))
		commit->stage++;
	return result ?: provide_sites(commit);
}

int commit_pause(struct commit *commit)
{
	struct runtime *runtime = &commit->probes->setup.runtime;

	/* Nothing runs at the gate but our own calls, which nobody wants to see. */
	if (!probes_are_ready(commit->probes) || runtime->service.gate == GATE_REACHED)
		return PROGRESS_HELD;

	int result = pause_begin(runtime, &runtime->pause);

	if (!result && patcher_check_ftrace_is_idle(runtime->kernel))
		return pause_end(runtime, &runtime->pause, -1);
	return result;
}

/* A trap costs the guest its time whatever our steps do, and one whose module has gone its place.
 */
static bool is_spare(const struct site *site)
{
	return !site->needs.wanted ||
	       (function_is_trap(&site->function) && (site->muted || !site->present));
}

/* A site that its source has registered with the kernel, and that nobody needs. */
static struct site *find_spare(const struct table *table)
{
	for (size_t kind = 0; kind < SOURCE_COUNT; kind++) {
		for_each_site(site, &table->others[kind])
			if (site->ops.is_probe && is_spare(site))
				return site;
	}
	return NULL;
}

static bool touches_transient(const struct table *table)
{
	for_each_site(site, &table->dirty)
		if (site->transient && site->present)
			return true;
	return false;
}

/* In a batch, which a migration sees: an unwatched guest must never wait for us. */
static int stop_heartbeat(struct probes *probes)
{
	struct runtime *runtime = &probes->setup.runtime;
	const uint64_t none = 0;

	heartbeat_suspend(&probes->pulse.heartbeat);
	if (runtime->shared.address &&
	    text_write(&runtime->pause.text,
		       runtime->shared.address + offsetof(struct exo_shared, heartbeat), &none,
		       sizeof(none)))
		return -1;
	return detours_set(runtime, &runtime->pause, 0);
}

int commit_patch(struct commit *commit, bool watched)
{
	struct setup *setup = &commit->probes->setup;
	struct runtime *runtime = &setup->runtime;
	unsigned int detours = (watched ? DETOUR(EXO_DETOUR_UPDATE) : 0) |
			       (find_spare(&setup->table) ? DETOUR(EXO_DETOUR_TICK) : 0);

	commit->probes->may_lack_modules |= watched && !hooks_are_on(setup);
	hooks_set(setup, watched);
	plan_follow_readers(setup);
	heartbeat_beat(&commit->probes->pulse.heartbeat);
	pulse_nudge(&commit->probes->pulse);

	/* The guest frees a module's text, and its own init text, without a word to us. */
	int result = touches_transient(&setup->table) ? table_refresh(&setup->table) : 0;

	result = result ?: patcher_run(setup, &runtime->pause, PATCH_ALL, detours);
	/* This spares the guest a pause in commit_tidy(). */
	if (!result && !detours && !setup->table.dirty.count)
		result = stop_heartbeat(commit->probes);
	return pause_end(runtime, &runtime->pause, result);
}

static int withdraw_spares(struct setup *setup)
{
	uint64_t began = now_ns();

	for (struct site *site; (site = find_spare(&setup->table));) {
		if (now_ns() - began > TURN_NS)
			return PROGRESS_MORE;
		site->registered = false;

		int result = sources[site->function.source]->withdraw(
			&setup->runtime, slot_address(&setup->slots, site->slot), &site->ops);

		if (result)
			return result;
		site->ops.is_probe = false;
		if (slot_write(&setup->slots, site->slot, &site->ops))
			return -1;
	}
	return 0;
}

static bool has_heartbeat(const struct runtime *runtime)
{
	return runtime->shared.address &&
	       region_load(&runtime->shared, MEMBER(exo_shared, heartbeat));
}

static int lift_detours(struct probes *probes, bool watched)
{
	struct runtime *runtime = &probes->setup.runtime;

	if (watched || probes->setup.table.dirty.count ||
	    (!runtime->detours.planted && !has_heartbeat(runtime)))
		return detours_change(runtime,
				      runtime->detours.planted & DETOUR(EXO_DETOUR_UPDATE));
	return pause_begin(runtime, &runtime->pause) ?:
		       pause_end(runtime, &runtime->pause, stop_heartbeat(probes));
}

int commit_tidy(struct commit *commit, bool watched)
{
	struct setup *setup = &commit->probes->setup;
	struct site_list *dirty = &setup->table.dirty;

	/* Then no site has ever been on. */
	while (commit->probes->stage != PROBES_READY && dirty->count)
		dirty->items[--dirty->count]->dirty = false;

	int result = withdraw_spares(setup);

	if ((result && result != PROGRESS_HELD) || !runtime_is_claimed(&setup->runtime))
		return result;
	service_close(&setup->runtime);
	return lift_detours(commit->probes, watched) ?: result;
}

void commit_free(struct commit *commit)
{
	free((void *)commit->sites.items);
	commit->sites = (struct site_list){ 0 };
}

void commit_end(struct commit *commit, bool done)
{
	struct probes *probes = commit->probes;

	commit_free(commit);
	if (probes->stage == PROBES_UNCHECKED || probes->setup.target->state != TARGET_RUNNING)
		return;
	service_close(&probes->setup.runtime);
	probes->setup.runtime.stuck &= !done;
	/* What was muted or found damaged after the patch is still to be done. */
	probes->lags = !done || probes->setup.table.dirty.count;
}
