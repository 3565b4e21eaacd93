#include "vmm/trace/change.h"

#include "vmm/base/log.h"
#include "vmm/trace/attach.h"

#define QUIET_NS NS_PER_SECOND
#define RETRY_NS NS_PER_SECOND
#define LINGER_NS (100 * NS_PER_MS)

static struct roster *roster_of(const struct change *change)
{
	return change->intake->roster;
}

static struct probes *probes_of(const struct change *change)
{
	return change->intake->probes;
}

static bool has_kernel(const struct change *change)
{
	const struct target *target = probes_of(change)->setup.target;

	return target && target->state == TARGET_RUNNING;
}

static bool is_entering(const struct change *change)
{
	return change->entering && change->entering->state == TRACER_BOUND;
}

static bool has_switch(const struct change *change)
{
	return is_entering(change) || roster_count(roster_of(change), TRACER_LEAVING);
}

/* Will there be any tracer afterwards? */
static bool leaves_any(const struct change *change)
{
	return change->entering || roster_count(roster_of(change), TRACER_ATTACHED);
}

/* The first half of a switch. */
static void switch_needs(struct change *change)
{
	struct roster *roster = roster_of(change);
	struct table *table = &probes_of(change)->setup.table;

	for_each_tracer(tracer, roster)
		if (tracer->state == TRACER_LEAVING)
			bindings_renounce(&roster->bindings, table, tracer, false);
	if (is_entering(change))
		bindings_announce(&roster->bindings, table, change->entering);
}

/* The second, once all that was recorded before the first has been delivered. */
static void switch_bindings(struct change *change)
{
	struct roster *roster = roster_of(change);

	for_each_tracer(tracer, roster) {
		if (tracer->state != TRACER_LEAVING)
			continue;
		tracer_settle_counters(tracer);
		bindings_leave(&roster->bindings, tracer);
		roster_set_state(roster, tracer, TRACER_LEFT);
	}
	if (!is_entering(change))
		return;
	bindings_enter(&roster->bindings, change->entering);
	change->entering->armed_at = probes_of(change)->hits.latest_counter;
	roster_set_state(roster, change->entering, TRACER_ENTERED);
	change->quiet_until = now_ns() + QUIET_NS;
}

/* For a guest that cannot be patched just now. What it records until then may serve nobody. */
static void switch_without_pause(struct change *change)
{
	struct target *target = probes_of(change)->setup.target;

	if (!has_switch(change))
		return;
	if (target)
		lock_write(&target->lock);
	intake_catch_up(change->intake);
	switch_needs(change);
	switch_bindings(change);
	if (target)
		unlock_write(&target->lock);
}

static bool has_site_on(const struct tracer *tracer)
{
	for_each_site(site, &tracer->sites)
		if (site->state == SITE_ON)
			return true;
	return false;
}

/* While a patch is tried again, a module that waits for us misses nothing. */
static void account_for_attempt(struct change *change, int result)
{
	if (result && requests_hold_modules(&probes_of(change)->requests))
		return;
	roster_account(roster_of(change));
	/* A retried first patch is not muted time: no site was ever on. */
	if (result && change->entering && !has_site_on(change->entering))
		change->entering->muted_since = 0;
}

/*
 * The pause only marks how far the rings and counters have got. That much is delivered when the
 * guest runs again, while the lock keeps its hypercalls waiting for the new bindings.
 */
static int patch(struct change *change)
{
	struct lock *lock = &probes_of(change)->setup.target->lock;
	bool switches = has_switch(change);

	lock_write(lock);

	int result = commit_pause(&change->commit);

	if (result) {
		unlock_write(lock);
		return result;
	}
	if (switches) {
		intake_mark(change->intake);
		switch_needs(change);
	}
	result = commit_patch(&change->commit, leaves_any(change));

	AUTO_SAVED_ERROR failure = result < 0 ? error_save() : (struct saved_error){ 0 };

	if (switches) {
		intake_take_marked(change->intake);
		switch_bindings(change);
	}
	unlock_write(lock);
	account_for_attempt(change, result);
	return result < 0 ? error_restore(&failure) : result;
}

static int provide(struct change *change)
{
	bool needed = leaves_any(change) && (change->entering || probes_of(change)->lags);
	int result = needed ? commit_provide(&change->commit) : 0;

	change->provided = !result;
	return result == PROGRESS_HELD ? 0 : result;
}

static int run_stages(struct change *change)
{
	int result = 0;

	if (!has_kernel(change))
		return error_of(ERROR_GUEST_GONE, "the guest has ended or is restarting");
	if (change->stage == CHANGE_PROVIDING) {
		result = provide(change);
		if (result)
			return result;
		change->stage = CHANGE_PATCHING;
		/* So that little is left to deliver while the lock is held. */
		if (has_switch(change))
			intake_catch_up(change->intake);
	}
	/* Then the guest has no site of ours, and is to get none. */
	if (!probes_are_ready(probes_of(change)) && !leaves_any(change))
		switch_without_pause(change);
	else if (change->stage == CHANGE_PATCHING || has_switch(change))
		result = patch(change);
	change->stage = result ? CHANGE_PATCHING : CHANGE_TIDYING;
	result = result ?: commit_tidy(&change->commit, leaves_any(change));
	return result || change->provided ? result : PROGRESS_HELD;
}

void change_begin(struct change *change)
{
	commit_begin(&change->commit, probes_of(change));
	change->stage = CHANGE_PROVIDING;
	/* Observers come in rows, and each would wait for another tick of an idle guest. */
	probes_of(change)->setup.runtime.service.lingers =
		change->entering && change->entering->info.observer;
}

static void stop_lingering(struct change *change)
{
	struct runtime *runtime = &probes_of(change)->setup.runtime;

	if (!runtime->service.lingers || now_ns() - change->ended_at < LINGER_NS)
		return;
	runtime->service.lingers = false;
	if (has_kernel(change))
		service_close(runtime);
}

/* By the present error. It ends with the next change, which takes out what was done for it. */
static void refuse(struct change *change, struct tracer *tracer)
{
	bool has_entered = tracer->state == TRACER_ENTERED;

	tracer->refusal = error_save();
	tracer->full_at = now_ns();
	roster_set_state(roster_of(change), tracer, has_entered ? TRACER_LEAVING : TRACER_LEFT);
	if (!has_entered)
		bindings_leave(&roster_of(change)->bindings, tracer);
	if (tracer == change->entering)
		change->entering = NULL;
}

static void accept(struct change *change, struct tracer *tracer)
{
	roster_of(change)->last_id++;
	roster_set_state(roster_of(change), tracer, TRACER_ATTACHED);
	change->entering = NULL;
	if (tracer->info.muted && probes_of(change)->lags && !tracer->info.observer)
		deliver_notice(&change->intake->delivery, NULL, "waiting",
			       "tracer %u will be armed when the guest runs", tracer->info.id);
}

static size_t end_those_that_have_left(struct change *change, const struct tracer *except)
{
	struct tracer_list *tracers = &roster_of(change)->tracers;
	size_t count = 0;

	for (size_t i = 0; i < tracers->count;) {
		if (tracers->items[i]->state != TRACER_LEFT || tracers->items[i] == except) {
			i++;
			continue;
		}
		attach_end(change->intake, tracers->items[i]);
		count++;
	}
	return count;
}

/* The run goes on, so that the hang can be looked into. */
static void note_hang(struct change *change)
{
	if (!change->retry_at)
		deliver_notice(&change->intake->delivery, NULL, "hung",
			       "%s; changes to the tracers have to wait", change->failure.text);
	change->retry_at = now_ns() + RETRY_NS;
}

static int conclude(struct change *change, int result)
{
	struct probes *probes = probes_of(change);
	struct tracer *entering = change->entering;
	struct saved_error *failure = &change->failure;

	error_discard(failure);
	if (result < 0) {
		*failure = error_save();
		if (entering)
			refuse(change, entering);
		if (failure->kind == ERROR_GUEST_GONE && !intake_memory_has_gone(change->intake))
			probes_let_go(probes);
	}
	switch_without_pause(change);
	if (probes_are_ready(probes))
		requests_admit_modules(&probes->requests);
	commit_end(&change->commit, !result);
	change->stage = CHANGE_NONE;
	change->quiet_until = 0;
	change->ended_at = now_ns();
	roster_account(roster_of(change));
	intake_notices(change->intake);
	if (!result)
		change->retry_at = 0;
	else if (result < 0 && failure->kind == ERROR_STUCK)
		note_hang(change);
	if (change->entering)
		accept(change, change->entering);

	bool was_asked = end_those_that_have_left(change, entering) || entering;

	if (result >= 0 || failure->kind == ERROR_STUCK || failure->kind == ERROR_GUEST_GONE)
		return 0;
	/* The probes lag now, and the next change fails if it must. */
	log_debug("%s", failure->text);
	return was_asked ? 0 : error_restore(failure);
}

static int let_in(struct change *change, struct tracer *tracer)
{
	int result = has_kernel(change) ? target_settle(probes_of(change)->setup.target) :
					  target_fail_without_kernel();

	if (result > 0)
		return result;
	result = result ?: attach_bind(change->intake, tracer);
	if (result) {
		refuse(change, tracer);
		intake_notices(change->intake);
		attach_end(change->intake, tracer);
		return 0;
	}
	intake_notices(change->intake);
	roster_set_state(roster_of(change), tracer, TRACER_BOUND);
	change->entering = tracer;
	change_begin(change);
	for (size_t i = 0; !result && i < tracer->pending.count; i++)
		result = commit_add(&change->commit, tracer->pending.items[i].site);
	return result ? conclude(change, result) : 0;
}

static int begin_if_needed(struct change *change, enum change_scope scope)
{
	const struct roster *roster = roster_of(change);

	if (roster_count(roster, TRACER_LEAVING) || roster_count(roster, TRACER_LEFT)) {
		/* Damage that was done in a tracer's time belongs in its summary. */
		probes_audit(probes_of(change));
		intake_notices(change->intake);
		change_begin(change);
	} else if (scope >= CHANGE_ONLY_ASKED && roster->queue.count) {
		return let_in(change, roster->queue.items[0]);
	} else if (scope == CHANGE_ANY && probes_of(change)->lags && now_ns() >= change->retry_at) {
		change_begin(change);
	} else if (scope == CHANGE_ANY) {
		stop_lingering(change);
	}
	return 0;
}

int change_advance(struct change *change, enum change_scope scope)
{
	const struct roster *roster = roster_of(change);
	int result = change->stage == CHANGE_NONE ? begin_if_needed(change, scope) : 0;

	if (!result && change->stage != CHANGE_NONE) {
		result = run_stages(change);
		if (result <= 0 || result == PROGRESS_HELD)
			result = conclude(change, result);
	}
	if (!result && ((scope >= CHANGE_ONLY_ASKED && roster->queue.count) ||
			roster_count(roster, TRACER_LEAVING) || roster_count(roster, TRACER_LEFT)))
		return PROGRESS_MORE;
	return result;
}

void change_refuse_all(struct change *change)
{
	struct tracer_list *queue = &roster_of(change)->queue;

	if (change->entering)
		refuse(change, change->entering);
	while (queue->count)
		refuse(change, queue->items[0]);
}
