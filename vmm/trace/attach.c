#include "vmm/trace/attach.h"

#include "vmm/base/error.h"
#include "vmm/probe/pattern.h"
#include "vmm/probe/pattern_hints.h"
#include "vmm/probe/runtime/backtraces.h"
#include "vmm/probe/source.h"
#include "vmm/trace/bind.h"
#include "vmm/trace/inlining.h"

/* Finding the nearest names takes a pass over all sites. */
#define MOST_EXPLAINED 16

static struct table *table_of(const struct intake *intake)
{
	return &intake->probes->setup.table;
}

static struct lock *lock_of(const struct intake *intake)
{
	return &intake->probes->setup.target->lock;
}

static void report_unmatched(struct intake *intake, struct tracer *tracer,
			     const struct tracer_pattern *pattern)
{
	static const char *const flags[] = { [PATTERN_ROOT] = "--trace",
					     [PATTERN_MEMBER] = "--graph",
					     [PATTERN_EXCLUDED] = "--exclude" };
	struct tracer_counters *counters = &tracer->info.counters;

	if (table_of(intake)->kernel && counters->unmatched < MOST_EXPLAINED) {
		lock_write(lock_of(intake));
		pattern_fail(table_of(intake), pattern->text);
		unlock_write(lock_of(intake));
	} else {
		error_set("nothing matches '%s'", pattern->text);
	}
	counters->unmatched++;
	counters->complete = false;
	deliver_notice(&intake->delivery, tracer, "unmatched", "%s: %s", flags[pattern->role],
		       error_text());
}

/* A zero is no answer where a pattern has matched nothing. Until the end, its module may come. */
static void check_patterns(struct intake *intake, struct tracer *tracer, bool at_end)
{
	for (size_t i = 0; i < tracer->patterns.count; i++) {
		struct tracer_pattern *pattern = &tracer->patterns.items[i];

		if (pattern->state != PATTERN_UNMATCHED ||
		    (!at_end && !pattern_misses_module(table_of(intake), pattern->text)))
			continue;
		pattern->state = PATTERN_REPORTED;
		report_unmatched(intake, tracer, pattern);
	}
}

/* A retry is a traced return, though nobody has asked for one. */
static int check_returns(const struct probes *probes, struct tracer *tracer, enum bind_scope scope)
{
	if (probes->stage == PROBES_UNCHECKED || !backtraces_allow_returns(&probes->setup.runtime))
		return 0;
	for (size_t i = 0; i < tracer->pending.count; i++) {
		if (scope == BIND_NEW_TRACER && tracer->pending.items[i].binding.returns)
			return -1;
		tracer->pending.items[i].binding.may_retry = false;
	}
	return 0;
}

/* What a later module or kernel cannot give is refused as a whole, and counted as unfit. */
static int check_sites(struct probes *probes, struct tracer *tracer)
{
	int result = 0;

	for (size_t i = 0;
	     !result && probes->stage != PROBES_UNCHECKED && i < tracer->pending.count; i++)
		result = sources_check(&probes->setup, tracer->pending.items[i].site);
	while (result && tracer->pending.count)
		binding_free(&tracer->pending.items[--tracer->pending.count].binding);
	return result;
}

static int bind(struct intake *intake, struct tracer *tracer, enum bind_scope scope)
{
	lock_write(lock_of(intake));

	int result = tracer_bind(tracer, scope, table_of(intake), &intake->roster->bindings,
				 &intake->probes->setup.notices);

	result = result ?: check_sites(intake->probes, tracer);
	unlock_write(lock_of(intake));
	if (!result)
		inlining_tell(tracer, table_of(intake)->kernel, &intake->probes->setup.notices);
	result = result ?: roster_assign_cookie(intake->roster, tracer);
	return result ?: check_returns(intake->probes, tracer, scope);
}

static void pass_handler_notice(void *delivery, const char *message)
{
	deliver_notice(delivery, NULL, "handler", "%s", message);
}

static int load_handler(struct intake *intake, struct tracer *tracer)
{
	const struct handler_host host = { intake->delivery.kernel, tracer->may_write,
					   pass_handler_notice, &intake->delivery };

	return tracer->handler ? handler_load(tracer->handler, &host) : 0;
}

static void report_unfit(struct intake *intake, struct tracer *tracer)
{
	tracer->info.counters.unfit++;
	notices_add(&intake->probes->setup.notices, "unfit", "tracer %u: %s", tracer->info.id,
		    error_text());
}

/* The sites are off, so there is no moment to choose. */
static void bind_quietly(struct intake *intake, struct tracer *tracer, enum bind_scope scope)
{
	if (tracer->state == TRACER_LEFT)
		return;
	if (bind(intake, tracer, scope))
		report_unfit(intake, tracer);
	lock_write(lock_of(intake));
	bindings_announce(&intake->roster->bindings, table_of(intake), tracer);
	bindings_enter(&intake->roster->bindings, tracer);
	unlock_write(lock_of(intake));
	intake_notices(intake);
	check_patterns(intake, tracer, false);
}

static void accept_fresh_sites(struct table *table)
{
	for_each_site(site, &table->all)
		site->fresh = false;
}

int attach_refresh_sites(struct intake *intake)
{
	struct roster *roster = intake->roster;
	struct table *table = table_of(intake);

	/* What is in the rings may name a module that has gone. */
	intake_catch_up(intake);
	if (probes_refresh(intake->probes))
		return -1;
	if (!table_has_fresh_sites(table))
		return 0;
	lock_write(lock_of(intake));
	for_each_tracer(tracer, roster) {
		bindings_renounce(&roster->bindings, table, tracer, true);
		bindings_leave(&roster->bindings, tracer);
	}
	for_each_tracer(tracer, roster)
		bind_quietly(intake, tracer, BIND_FRESH_SITES);
	accept_fresh_sites(table);
	unlock_write(lock_of(intake));
	intake->probes->lags |= table->dirty.count != 0;
	return 0;
}

/* Observers come by the hundred, and reading every site again would be most of each one's time. */
static bool follows_observer(struct intake *intake)
{
	if (!intake->probes->setup.runtime.service.lingers || !probes_are_on(intake->probes))
		return false;
	lock_write(lock_of(intake));

	bool is_current = table_is_current(table_of(intake));

	unlock_write(lock_of(intake));
	return is_current;
}

int attach_bind(struct intake *intake, struct tracer *tracer)
{
	tracer->info.id = intake->roster->last_id + 1;
	if ((!follows_observer(intake) && attach_refresh_sites(intake)) ||
	    probes_check(intake->probes) || bind(intake, tracer, BIND_NEW_TRACER))
		return -1;
	return load_handler(intake, tracer);
}

static void send_last_events(struct intake *intake, struct tracer *tracer, uint64_t missed_returns)
{
	struct tracer_counters *counters = &tracer->info.counters;
	struct event event = { .type = EVENT_AGGREGATE,
			       .ts = intake_now(intake),
			       .tracer = &tracer->info,
			       .aggregate = tracer->aggregate,
			       .depth = -1 };

	deliver_lost(&intake->delivery, tracer, 0, 0);
	check_patterns(intake, tracer, true);
	counters->in_flight -= missed_returns;
	counters->missed_returns += missed_returns;
	tracer_settle_counters(tracer);
	tracer->info.muted = false;
	if (tracer->aggregate)
		deliver_event(&intake->delivery, &event);
	event.type = EVENT_SUMMARY;
	deliver_event(&intake->delivery, &event);
}

void attach_end(struct intake *intake, struct tracer *tracer)
{
	uint64_t missed_returns = MIN(tracer->info.counters.in_flight, tracer->lost_returns);

	bindings_leave(&intake->roster->bindings, tracer);
	calls_forget(&intake->calls, tracer);
	if (tracer->handler)
		handler_unload(tracer->handler);
	if (!tracer->refusal.text)
		send_last_events(intake, tracer, missed_returns);
	roster_set_state(intake->roster, tracer, TRACER_ENDED);
	tracer_retire(tracer);
}

void attach_unbind_all(struct intake *intake)
{
	struct roster *roster = intake->roster;

	for_each_tracer(tracer, roster) {
		calls_forget(&intake->calls, tracer);
		if (tracer->handler)
			handler_unload(tracer->handler);
		bindings_renounce(&roster->bindings, table_of(intake), tracer, false);
		bindings_leave(&roster->bindings, tracer);
		tracer->armed_at = 0;
	}
	bindings_free(&roster->bindings);
}

int attach_rebind_all(struct intake *intake)
{
	if (probes_refresh(intake->probes) || probes_check(intake->probes))
		return -1;
	accept_fresh_sites(table_of(intake));
	for_each_tracer(tracer, intake->roster) {
		if (load_handler(intake, tracer))
			report_unfit(intake, tracer);
		bind_quietly(intake, tracer, BIND_NEW_KERNEL);
	}
	intake->probes->lags = true;
	return 0;
}
