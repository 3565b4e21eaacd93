/* Tracers come and go, and are matched against sites that do. */
#include "vmm/probe/runtime/backtraces.h"
#include "vmm/trace/core.h"
#include "vmm/trace/gaps.h"

#define REFRESH_ATTEMPTS 100
#define RETURNS_PATIENCE_NS (5 * NS_PER_SECOND)

static void pass_notice(void *engine, const char *kind, const char *message)
{
	engine_notice(engine, kind, "%s", message);
}

static void pass_handler_notice(void *engine, const char *message)
{
	pass_notice(engine, "handler", message);
}

/* With the first binding that needs one, which a module or another kernel may bring. */
static int assign_cookie(struct engine *engine, struct tracer *tracer)
{
	bool needed = false;

	for (size_t i = 0; i < tracer->pending.count; i++)
		needed |= tracer->pending.items[i].binding.waits_at_return;
	if (!needed || tracer->cookie)
		return 0;

	uint64_t used = 0;

	for_each_tracer(other, engine)
		used |= other->cookie;
	/* A bit is used again as late as possible, since sleeping calls may still carry it. */
	for (unsigned int i = 0; i < 64 && !tracer->cookie; i++)
		tracer->cookie = 1ULL << (tracer->info.id + i) % 64 & ~used;
	if (!tracer->cookie)
		return error_of(ERROR_BUSY, "at most 64 tracers can read guest memory at returns");
	return 0;
}

/* A retry is a traced return, though nobody has asked for one. */
static void limit_retries(const struct engine *engine, struct tracer *tracer)
{
	if (!engine->guest.checked || !backtraces_allow_returns(&engine->guest.runtime))
		return;
	for (size_t i = 0; i < tracer->pending.count; i++)
		tracer->pending.items[i].binding.may_retry = false;
}

static int bind(struct engine *engine, struct tracer *tracer, bool strict, bool only_fresh)
{
	const struct bind_options options = { strict, only_fresh, pass_notice, engine };

	engine_lock(engine);

	int result = tracer_bind(tracer, &engine->guest.table, &options) ?:
			     assign_cookie(engine, tracer);

	if (!result)
		limit_retries(engine, tracer);
	engine_unlock(engine);
	return result;
}

static int load_handler(struct engine *engine, struct tracer *tracer)
{
	const struct handler_host host = { engine->guest.kernel, engine->options.allow_writes,
					   pass_handler_notice, engine };

	return tracer->handler ? handler_load(tracer->handler, &host) : 0;
}

static void report_unfit(struct engine *engine, struct tracer *tracer)
{
	tracer->info.counters.unfit++;
	engine_notice(engine, "unfit", "tracer %u: %s", tracer->info.id, error_text());
}

/* The sites are off, so there is no moment to choose. */
static void bind_quietly(struct engine *engine, struct tracer *tracer, bool only_fresh)
{
	if (bind(engine, tracer, false, only_fresh))
		report_unfit(engine, tracer);
	engine_lock(engine);
	tracer_enter_table(tracer, &engine->guest.table);
	engine_unlock(engine);
	unmatched_report(engine, tracer, false);
}

static bool has_fresh_sites(const struct table *table)
{
	for_each_site(site, &table->present)
		if (site->fresh)
			return true;
	return false;
}

/* Without a pause, so the lists may be caught in the middle of a change. */
static int read_sites(struct engine *engine)
{
	for (int attempt = 1;; attempt++) {
		engine_lock(engine);
		/* What is in the rings may name a module that has gone. */
		engine_catch_up(engine);

		int result = table_refresh(&engine->guest.table);

		engine_unlock(engine);
		if (!result || error_kind() == ERROR_UNSUPPORTED || attempt == REFRESH_ATTEMPTS)
			return result;
		sleep_ns(NS_PER_MS);
	}
}

int sites_refresh(struct engine *engine)
{
	struct table *table = &engine->guest.table;

	if (engine->phase != PHASE_RUNNING)
		return error_of(
			ERROR_BUSY,
			"the guest is stopped or restarting; try again when it has a kernel");
	if (boot_wait_for_ftrace(engine) || read_sites(engine))
		return -1;
	if (!has_fresh_sites(table))
		return 0;
	engine_lock(engine);
	for_each_tracer(tracer, engine)
		tracer_leave_fresh_sites(tracer, table);
	for_each_tracer(tracer, engine)
		bind_quietly(engine, tracer, true);
	for_each_site(site, &table->present)
		site->fresh = false;
	engine_unlock(engine);
	engine->guest.unarmed |= table->dirty.count != 0;
	return 0;
}

const struct tracer_info *engine_attach(struct engine *engine, const struct spec *spec)
{
	struct tracer *tracer =
		tracer_create(spec, engine->last_id + 1, engine->options.allow_writes);
	const struct table_change change = { .entering = tracer };
	size_t count = engine->tracers.count + 1;

	if (!tracer)
		return NULL;
	if (vector_reserve(&engine->tracers, count) || vector_reserve(&engine->infos, count) ||
	    vector_reserve(&engine->former, engine->former.count + count) ||
	    sites_refresh(engine) || prepare_check(engine) || bind(engine, tracer, true, false) ||
	    load_handler(engine, tracer) || arm(engine, &change)) {
		tracer_leave_table(tracer, &engine->guest.table);
		calls_forget(engine, tracer);
		tracer_destroy(tracer);
		return NULL;
	}
	engine->last_id++;
	if (tracer->info.muted && engine->guest.unarmed)
		engine_notice(engine, "waiting", "tracer %u will be armed when the guest runs",
			      tracer->info.id);
	return &tracer->info;
}

void tracer_settle_counters(struct tracer *tracer)
{
	struct tracer_counters *counters = &tracer->info.counters;
	uint64_t now = now_ns();

	counters_credit_answered(tracer);
	if (tracer->muted_since) {
		counters->muted_ns += now - tracer->muted_since;
		tracer->muted_since = now;
	}
	if (tracer->absent_since) {
		counters->absent_ns += now - tracer->absent_since;
		tracer->absent_since = now;
	}
	counters->complete &= !gaps_exist(counters);
}

static void send_last_events(struct engine *engine, struct tracer *tracer)
{
	struct tracer_counters *counters = &tracer->info.counters;
	uint64_t missed = MIN(counters->in_flight, tracer->lost_returns);
	struct event event = { .type = EVENT_AGGREGATE,
			       .ts = engine_now(engine),
			       .tracer = &tracer->info,
			       .aggregate = tracer->aggregate,
			       .depth = -1 };

	calls_forget(engine, tracer);
	if (tracer->handler)
		handler_unload(tracer->handler);
	deliver_lost(engine, tracer, 0, 0);
	unmatched_report(engine, tracer, true);
	counters->in_flight -= missed;
	counters->missed_returns += missed;
	tracer_settle_counters(tracer);
	tracer->info.muted = false;
	if (tracer->aggregate)
		engine_send(engine, &event);
	event.type = EVENT_SUMMARY;
	engine_send(engine, &event);
	tracer_retire(tracer);
	engine->former.items[engine->former.count++] = tracer;
}

struct tracer *tracer_find(const struct engine *engine, unsigned int id)
{
	for_each_tracer(tracer, engine)
		if (tracer->info.id == id)
			return tracer;
	error_of(ERROR_NOT_FOUND, "there is no tracer %u", id);
	return NULL;
}

/* If the guest cannot be changed just now, the next step tries again, and fails if it must. */
static void detach(struct engine *engine, struct tracer *tracer)
{
	const struct table_change change = { .leaving = &tracer, .leaving_count = 1 };

	/* So that little is left to deliver during the pause. */
	engine_catch_up(engine);
	audit_all(engine);
	if (arm(engine, &change))
		log_debug("while detaching: %s", error_text());
	send_last_events(engine, tracer);
}

const struct tracer_info *engine_detach(struct engine *engine, unsigned int id)
{
	struct tracer *tracer = tracer_find(engine, id);

	if (!tracer)
		return NULL;
	detach(engine, tracer);
	return &tracer->info;
}

/* The calls that it has listed get some time to return. */
static bool is_done(const struct tracer *tracer)
{
	return tracer->full_at && (tracer->info.counters.in_flight == tracer->undecided ||
				   now_ns() - tracer->full_at > RETURNS_PATIENCE_NS);
}

void tracers_detach_full(struct engine *engine)
{
	for (size_t i = 0; i < engine->tracers.count;) {
		if (is_done(engine->tracers.items[i]))
			detach(engine, engine->tracers.items[i]);
		else
			i++;
	}
}

int tracers_detach_all(struct engine *engine, bool restore)
{
	size_t count = engine->tracers.count;
	AUTO_FREE struct tracer **all = (struct tracer **)allocate(count + 1, sizeof(*all));
	const struct table_change change = { .leaving = all, .leaving_count = count };

	if (!all)
		return -1;
	for_each_tracer(tracer, engine)
		all[tracer_at] = tracer;
	if (count)
		engine_catch_up(engine);
	if (count && restore)
		audit_all(engine);
	if (!restore)
		boot_leave_kernel(engine);

	int result = count || engine->guest.unarmed ? arm(engine, &change) : 0;
	AUTO_FREE char *failure =
		result && error_kind() != ERROR_GUEST_GONE ? duplicate(error_text()) : NULL;

	for (size_t i = 0; i < count; i++)
		send_last_events(engine, all[i]);
	if (failure)
		return error_set("cannot restore the guest, which --cleanup can do later: %s",
				 failure);
	if (engine->guest.unarmed && engine->phase == PHASE_RUNNING)
		log_line(
			"the guest is paused and keeps some harmless patches; --cleanup removes them");
	return 0;
}

void tracers_unbind(struct engine *engine)
{
	for_each_tracer(tracer, engine) {
		calls_forget(engine, tracer);
		if (tracer->handler)
			handler_unload(tracer->handler);
		tracer_leave_table(tracer, &engine->guest.table);
		tracer->armed_at = 0;
	}
}

int tracers_rebind(struct engine *engine)
{
	if (!engine->tracers.count)
		return 0;
	if (boot_wait_for_ftrace(engine) || read_sites(engine) || prepare_check(engine)) {
		engine->guest.untraceable = true;
		return -1;
	}
	for_each_site(site, &engine->guest.table.present)
		site->fresh = false;
	for_each_tracer(tracer, engine) {
		if (load_handler(engine, tracer))
			report_unfit(engine, tracer);
		bind_quietly(engine, tracer, false);
	}
	engine->guest.unarmed = true;
	return arm(engine, NULL);
}
