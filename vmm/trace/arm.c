/*
 * Changes the table and the guest together. The change itself happens in one pause, after all that
 * was recorded before it has been delivered, so the tracers that stay lose nothing.
 */
#include "vmm/trace/core.h"

#define QUIET_NS NS_PER_SECOND
#define RETRY_NS NS_PER_SECOND

static const struct {
	const char *function;
	enum site_hook hook;
} hooks[] = {
	{ "do_init_module", HOOK_MODULE },     { "machine_restart", HOOK_LEAVING },
	{ "machine_shutdown", HOOK_LEAVING },  { "machine_crash_shutdown", HOOK_LEAVING },
	{ "machine_power_off", HOOK_LEAVING },
};

struct arming {
	struct engine *engine;
	const struct table_change *change;
	bool switched;
};

static struct site *hook_site(const struct guest *guest, size_t index)
{
	if (!guest->checked)
		return NULL;
	return table_find(&guest->table,
			  runtime_function(&guest->runtime, hooks[index].function, NULL));
}

static void set_hooks(struct engine *engine)
{
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++) {
		struct site *site = hook_site(&engine->guest, i);
		enum site_hook wanted = engine->tracers.count ? hooks[i].hook : HOOK_NONE;

		if (site && site->hook != wanted) {
			site->hook = wanted;
			table_mark(&engine->guest.table, site);
		}
	}
}

static int provide(struct engine *engine, const struct tracer *entering)
{
	struct guest *guest = &engine->guest;
	int result = entering ? prepare_check_tracer(engine, entering) : 0;

	result = result ?: prepare_guest(engine);
	if (!result && entering)
		result = prepare_room(engine, entering);
	for (size_t i = 0; !result && i < ARRAY_SIZE(hooks); i++) {
		struct site *site = hook_site(guest, i);

		if (site) {
			engine_lock(engine);
			result = table_need_prototype(&guest->table, site);
			engine_unlock(engine);
			result = result ?: prepare_site(engine, site);
		}
	}
	for (size_t i = 0; !result && entering && i < entering->pending.count; i++)
		result = prepare_site(engine, entering->pending.items[i].site);
	/* Serving the guest meanwhile may shorten the list of dirty sites, but not these lists. */
	for_each_tracer(tracer, engine)
		for (size_t i = 0; !result && guest->unarmed && i < tracer->sites.count; i++)
			if (tracer->sites.items[i]->present)
				result = prepare_site(engine, tracer->sites.items[i]);
	return result;
}

static void remove_tracer(struct engine *engine, struct tracer *tracer)
{
	size_t kept = 0;

	tracer_leave_table(tracer, &engine->guest.table);
	for_each_tracer(other, engine)
		if (other != tracer)
			engine->tracers.items[kept++] = other;
	engine->tracers.count = kept;
}

static void switch_table(struct arming *arming, bool enter)
{
	struct engine *engine = arming->engine;
	const struct table_change *change = arming->change;

	if (arming->switched)
		return;
	arming->switched = true;
	engine_lock(engine);
	engine_catch_up(engine);
	for (size_t i = 0; i < change->leaving_count; i++)
		remove_tracer(engine, change->leaving[i]);
	if (change->entering && enter) {
		tracer_enter_table(change->entering, &engine->guest.table);
		change->entering->armed_at = engine->guest.latest_counter;
		engine->tracers.items[engine->tracers.count++] = change->entering;
		engine->quiet_until = now_ns() + QUIET_NS;
	}
	set_hooks(engine);
	engine_unlock(engine);
}

int arm_check_ftrace_is_idle(struct engine *engine)
{
	int locked = sites_locked(engine->guest.kernel);

	return locked > 0 ? error_of(ERROR_BUSY,
				     "the guest's own ftrace is in the middle of an update") :
			    locked;
}

static bool has_spare_probes(const struct table *table)
{
	for_each_site(site, &table->tracepoints)
		if (site->ops.is_probe && !site->bindings.count)
			return true;
	return false;
}

static bool touches_transient(const struct table *table)
{
	for_each_site(site, &table->dirty)
		if (site->transient && site->present)
			return true;
	return false;
}

static bool has_site_on(const struct tracer *tracer)
{
	for_each_site(site, &tracer->sites)
		if (site->state == SITE_ON)
			return true;
	return false;
}

/* In a batch, which a migration sees: with no tracer, the guest must never wait for us. */
static int stop_heartbeat(void *context, struct text *text, struct hazards *hazards)
{
	struct runtime *runtime = context;
	const uint64_t none = 0;

	if (runtime->shared.address &&
	    text_write(text, runtime->shared.address + offsetof(struct exo_shared, heartbeat),
		       &none, sizeof(none)))
		return -1;
	return detours_set(runtime, text, hazards, 0) ?: detours_commit(runtime, text, 0);
}

static int commit(void *context, struct text *text, struct hazards *hazards)
{
	struct arming *arming = context;
	struct engine *engine = arming->engine;
	struct guest *guest = &engine->guest;

	if (arm_check_ftrace_is_idle(engine))
		return -1;
	switch_table(arming, true);

	unsigned int detours = (engine->tracers.count ? DETOUR(EXO_DETOUR_UPDATE) : 0) |
			       (has_spare_probes(&guest->table) ? DETOUR(EXO_DETOUR_TICK) : 0);

	prepare_beat(engine);
	prepare_nudge(engine);
	engine_lock(engine);

	int result = touches_transient(&guest->table) ? table_refresh(&guest->table) : 0;

	result = result ?: patcher_run(engine, text, hazards, PATCH_ALL, detours);
	engine_unlock(engine);
	/* This spares the guest a pause in tidy_up(). */
	if (!result && !detours && !guest->table.dirty.count)
		result = stop_heartbeat(&guest->runtime, text, hazards);
	/* A module that waits for us misses nothing while we try again. */
	if (!result || !guest->module_waits)
		arm_account(engine);
	/* Nor does a tracer that has not begun. */
	if (result && arming->change->entering && !has_site_on(arming->change->entering))
		arming->change->entering->muted_since = 0;
	return result;
}

static int remove_spare_probes(struct guest *guest)
{
	for_each_site(site, &guest->table.tracepoints) {
		if (!site->ops.is_probe || site->bindings.count)
			continue;

		int result = probe_unregister(&guest->runtime,
					      slot_address(&guest->slots, site->slot), &site->ops);

		site->registered = false;
		if (result)
			return result;
		site->ops.is_probe = false;
		if (slot_write(&guest->slots, site->slot, &site->ops))
			return -1;
	}
	return 0;
}

static bool has_heartbeat(const struct runtime *runtime)
{
	return runtime->shared.address &&
	       region_load(&runtime->shared, MEMBER(exo_shared, heartbeat));
}

static int tidy_up(struct engine *engine)
{
	struct runtime *runtime = &engine->guest.runtime;
	int result = remove_spare_probes(&engine->guest);

	if (result < 0 || !runtime->claimed)
		return result;
	service_close(runtime);
	if (!engine->tracers.count && !engine->guest.table.dirty.count &&
	    (runtime->planted || has_heartbeat(runtime)))
		return runtime_change(runtime, stop_heartbeat, runtime) ?: result;
	return detours_change(runtime, runtime->planted & DETOUR(EXO_DETOUR_UPDATE)) ?: result;
}

/* Nothing runs at the gate but our own calls, which nobody wants to see. */
static bool is_dormant(const struct engine *engine)
{
	return engine->guest.runtime.at_gate && !engine->released;
}

static int bring_in_line(struct arming *arming)
{
	struct engine *engine = arming->engine;
	struct guest *guest = &engine->guest;
	const struct table_change *change = arming->change;
	bool any = change->entering || engine->tracers.count > change->leaving_count;
	int provided = any ? provide(engine, change->entering) : 0;

	if (provided < 0)
		return -1;
	if (guest->ready && !is_dormant(engine))
		return runtime_change(&guest->runtime, commit, arming) ?:
			       tidy_up(engine)			       ?:
									 provided;
	switch_table(arming, true);
	for_each_site(site, &guest->table.dirty)
		if (guest->ready)
			plan_site(engine, site);
	if (any || is_dormant(engine))
		return RUNTIME_LATER;
	while (guest->table.dirty.count)
		guest->table.dirty.items[--guest->table.dirty.count]->dirty = false;
	return tidy_up(engine);
}

/* Takes back a tracer whose attach has failed, and keeps the first error. */
static void roll_back(struct engine *engine, struct tracer *tracer)
{
	const struct table_change undo = { .leaving = &tracer, .leaving_count = 1 };
	AUTO_FREE char *text = duplicate(error_text());
	enum error_kind kind = error_kind();
	bool entered =
		engine->tracers.count && engine->tracers.items[engine->tracers.count - 1] == tracer;

	tracer->full_at = now_ns();
	if (!entered)
		tracer_leave_table(tracer, &engine->guest.table);
	if (arm(engine, entered ? &undo : NULL))
		log_debug("after a failed attach: %s", error_text());
	error_of(kind, "%s", text ?: "out of memory");
}

/* The run goes on, so that the hang can be looked into. */
static void note_hang(struct engine *engine)
{
	AUTO_FREE char *text = duplicate(error_text());

	if (!engine->guest.retry_at)
		engine_notice(engine, "hung", "%s; changes to the tracers have to wait",
			      text ?: "out of memory");
	engine->guest.retry_at = now_ns() + RETRY_NS;
	error_of(ERROR_STUCK, "%s", text ?: "out of memory");
}

int arm(struct engine *engine, const struct table_change *change)
{
	static const struct table_change none;
	struct arming arming = { engine, change ?: &none, false };
	int result = engine->phase == PHASE_RUNNING ? bring_in_line(&arming) : 0;
	bool stuck = result < 0 && error_kind() == ERROR_STUCK;

	if (stuck)
		note_hang(engine);
	if (!result) {
		engine->guest.runtime.stuck = false;
		engine->guest.retry_at = 0;
	}
	if (result < 0 && error_kind() == ERROR_GUEST_GONE)
		boot_leave_kernel(engine);
	switch_table(&arming, result >= 0);
	engine->guest.unarmed = result != 0;
	engine->quiet_until = 0;
	arm_account(engine);
	if (result < 0 && arming.change->entering)
		roll_back(engine, arming.change->entering);
	return result < 0 && (change || !stuck) ? -1 : 0;
}

static void account_tracer(const struct engine *engine, struct tracer *tracer, uint64_t now)
{
	struct tracer_info *info = &tracer->info;
	bool muted = engine->phase == PHASE_SEARCHING || engine->guest.untraceable;
	size_t sites = 0;

	for_each_site(site, &tracer->sites) {
		sites += site->present;
		muted |= site->present && !site->fresh && (site->state != SITE_ON || site->muted);
	}
	if (tracer->muted_since)
		info->counters.muted_ns += now - tracer->muted_since;
	if (tracer->absent_since)
		info->counters.absent_ns += now - tracer->absent_since;
	tracer->absent_since = engine->awaits_guest ? now : 0;
	info->muted = muted && !engine_at_gate(engine) && !engine->awaits_guest;
	info->sites = sites;
	tracer->muted_since = info->muted ? now : 0;
}

void arm_account(struct engine *engine)
{
	uint64_t now = now_ns();
	bool hypercalls = false;

	for_each_tracer(tracer, engine) {
		account_tracer(engine, tracer, now);
		for_each_site(site, &tracer->sites)
			hypercalls |= site->path == PATH_HYPERCALL;
	}
	if (engine->guest.lines)
		machine_doorbell_expect(engine->machine, hypercalls);
}
