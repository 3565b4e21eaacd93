#include "vmm/probe/probes.h"

#include "vmm/base/error.h"
#include "vmm/probe/audit.h"
#include "vmm/probe/traps.h"

#define REFRESH_ATTEMPTS 100
#define NUDGE_PERIOD_NS (250 * NS_PER_MS)
#define COUNTERS_PERIOD_NS NS_PER_SECOND
#define LOSSES_PERIOD_NS (50 * NS_PER_MS)
#define AUDITED_PER_TURN 1024
/* After such a gap, as when we were stopped, the guest may have been through a kexec. */
#define SUSPICIOUS_GAP_NS (400 * NS_PER_MS)

/* After a long absence, a pause may be the one that finds another kernel in our memory. */
static void before_resume(void *context)
{
	struct probes *probes = context;

	if (probes_are_on(probes) && probes->setup.runtime.machine->counts_in_stops &&
	    now_ns() - probes->watched_at < SUSPICIOUS_GAP_NS &&
	    runtime_is_ours(&probes->setup.runtime))
		pulse_note_pause(&probes->pulse);
}

void probes_open(struct probes *probes, struct target *target, const struct probes_options *options)
{
	struct machine_status status;

	machine_status(target->machine, &status);
	*probes = (struct probes){
		.options = *options,
		.setup = { target, .table.kernel = target->kernel },
		.install.wanted_ring_size = options->ring_size,
		.hits = { .setup = &probes->setup, .overhead = &probes->overhead },
		.hypercalls = { .hits = &probes->hits, .server = options->server },
		.overhead.limit = options->max_overhead,
		.watched_at = now_ns(),
		.doubts = status.doubts,
	};
	target->machine->before_resume = before_resume;
	target->machine->context = probes;
}

void probes_close(struct probes *probes)
{
	if (!probes->setup.target)
		return;
	probes_let_go(probes);
	probes->setup.target->machine->before_resume = NULL;
	rings_close(&probes->hits.rings);
	payloads_free(&probes->hits.payloads);
	counters_free(&probes->counters);
	overhead_free(&probes->overhead);
	requests_free(&probes->requests);
	pulse_free(&probes->pulse);
	leftovers_free(&probes->leftovers);
	setup_free(&probes->setup);
	*probes = (struct probes){ 0 };
}

/* The guest's lists may be caught in the middle of a change, which lasts microseconds. */
int probes_refresh(struct probes *probes)
{
	struct setup *setup = &probes->setup;

	if (!setup->table.all.count && kernel_settle(setup->target->kernel))
		return -1;
	for (int attempt = 1;; attempt++) {
		lock_write(&setup->target->lock);

		int result = table_refresh(&setup->table) ?:
				     sources_refresh(&setup->table, probes_are_on(probes));

		unlock_write(&setup->target->lock);
		if (!result || error_kind() == ERROR_UNSUPPORTED || attempt == REFRESH_ATTEMPTS)
			return result;
		sleep_ns(NS_PER_MS);
	}
}

int probes_check(struct probes *probes)
{
	if (probes->stage != PROBES_UNCHECKED)
		return 0;
	if (setup_check(&probes->setup))
		return -1;
	context_masks_read(probes->setup.target->kernel, &probes->hits.masks);
	probes->stage = PROBES_CLEANING;
	return 0;
}

int probes_clean_up(struct probes *probes)
{
	struct runtime *runtime = &probes->setup.runtime;
	int result = leftovers_remove(&probes->leftovers, &probes->setup);

	if (result == PROGRESS_WAITING)
		return result;
	service_close(runtime);
	return result ?: detours_change(runtime, 0);
}

static void audit(struct probes *probes, size_t first, size_t end)
{
	probes->lags |= audit_slots(&probes->setup, probes->requests.epoch, first, end);
}

int probes_serve(struct probes *probes, enum request *out)
{
	int result = requests_serve(&probes->requests, out);

	if (result < 0 || *out >= REQUEST_POWER_OFF ||
	    now_ns() < probes->pulse.nudged_at + NUDGE_PERIOD_NS)
		return result;
	pulse_nudge(&probes->pulse);
	probes->lags |= traps_follow_boot(&probes->setup, false);
	if (probes->audited >= probes->setup.table.by_slot.count)
		probes->audited = 0;
	audit(probes, probes->audited, probes->audited + AUDITED_PER_TURN);
	probes->audited += AUDITED_PER_TURN;
	return result;
}

bool probes_lack_modules(struct probes *probes)
{
	bool may_lack = probes->may_lack_modules;

	probes->may_lack_modules = false;
	return may_lack && !table_is_current(&probes->setup.table);
}

void probes_audit(struct probes *probes)
{
	if (probes_are_ready(probes))
		audit(probes, 0, SIZE_MAX);
}

/* A module that comes back to the same address has the same sites, without our patches. */
void probes_distrust(struct probes *probes, bool only_modules)
{
	struct table *table = &probes->setup.table;

	for_each_site(site, &table->by_slot)
		if (site_is_wanted(site) && (site->function.module || !only_modules))
			table_mark(table, site);
	probes->lags |= table->dirty.count != 0;
}

bool probes_counters_are_due(const struct probes *probes)
{
	uint64_t period = probes->hits.rings.has_losses ? LOSSES_PERIOD_NS : COUNTERS_PERIOD_NS;

	return now_ns() - probes->counters.read_at > period || overhead_is_due(&probes->overhead);
}

void probes_read_counters(struct probes *probes)
{
	probes->hits.rings.has_losses = false;
	counters_read(&probes->counters, &probes->setup, &probes->overhead);
}

void probes_limit_overhead(struct probes *probes)
{
	if (overhead_is_due(&probes->overhead))
		probes->lags |= overhead_limit(&probes->overhead, &probes->setup);
}

bool probes_kernel_has_gone(struct probes *probes, const struct machine_status *status)
{
	const struct target *target = probes->setup.target;
	uint64_t gap = now_ns() - probes->watched_at;
	bool in_doubt = gap > SUSPICIOUS_GAP_NS || status->doubts != probes->doubts;
	bool gone = status->resets != target->resets;

	if (gap > SUSPICIOUS_GAP_NS)
		probes->longest_gap = gap;
	if (!gone && status->state == MACHINE_ALIVE)
		gone = !runtime_is_ours(&probes->setup.runtime) ||
		       (in_doubt && !status->unwatched && !target->machine->launched &&
			probes_are_on(probes) && !target_still_runs(target));
	if (!status->unwatched) {
		probes->watched_at = now_ns();
		probes->doubts = status->doubts;
	}
	return gone;
}

void probes_let_go(struct probes *probes)
{
	struct target *target = probes->setup.target;

	if (!target || target->state != TARGET_RUNNING)
		return;
	heartbeat_dismiss_deputy(&probes->pulse.heartbeat);
	target_leave(target);
	service_abandon(&probes->setup.runtime);
	hypercalls_close(&probes->hypercalls);
}

/* Looks at the guest afresh, so that no reason for having let go of it can hide our patches. */
int probes_check_restored(struct probes *probes)
{
	const struct target *target = probes->setup.target;
	const struct runtime *runtime = &probes->setup.runtime;
	const char *why = "for a moment, it seemed to run another kernel";
	struct machine_status status;

	if (!runtime_is_claimed(runtime) || target->machine->launched || probes->left_in_order)
		return 0;
	machine_status(target->machine, &status);

	bool runs = target->state == TARGET_RUNNING;

	if (status.resets != target->resets || !runtime_is_ours(runtime) ||
	    (!runtime->detours.planted && !(probes->lags && runs)))
		return 0;
	if (status.out_of_reach)
		why = status.reason;
	else if (status.state != MACHINE_ALIVE || (!runs && !target_still_runs(target)))
		return 0;
	else if (runs && status.migrating)
		why = "it has been migrated or saved with our patches";
	else if (runs)
		why = "it is paused, and has to run for some of our patches to go";
	return error_set("cannot restore the guest, which --cleanup can do later: %s", why);
}
