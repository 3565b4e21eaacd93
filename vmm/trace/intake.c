#include "vmm/trace/intake.h"

void intake_init(struct intake *intake, struct probes *probes, struct roster *roster,
		 struct event_sink sink)
{
	intake->probes = probes;
	intake->roster = roster;
	intake->delivery.sink = sink;
	intake->delivery.clock = &probes->setup.clock;
	intake->delivery.bindings = &roster->bindings;
	intake->calls.delivery = &intake->delivery;
}

void intake_free(struct intake *intake)
{
	frames_free(&intake->calls.frames);
	buffer_free(&intake->calls.verdicts);
	buffer_free(&intake->delivery.notes);
	buffer_free(&intake->delivery.strings);
}

void intake_set_kernel(struct intake *intake, const struct kernel *kernel)
{
	intake->delivery.kernel = kernel;
	intake->damage_told = intake->read_to_the_end = false;
}

bool intake_memory_has_gone(struct intake *intake)
{
	const struct probes *probes = intake->probes;

	if (!probes->setup.target || !target_memory_has_gone(probes->setup.target))
		return false;
	if (!intake->read_to_the_end && probes->counters.read_at)
		roster_count_absence(intake->roster, now_ns() - probes->counters.read_at);
	intake->read_to_the_end = true;
	return true;
}

static void report_damage(struct intake *intake, const struct notices *notices)
{
	for_each_tracer(tracer, intake->roster)
		tracer->info.counters.damaged += notices->damages;
	if (!intake->damage_told)
		deliver_notice(&intake->delivery, NULL, "damaged",
			       "the guest has overwritten the tracer's %s; an unknown number of "
			       "calls is missing",
			       notices->damaged);
	intake->damage_told = true;
}

void intake_notices(struct intake *intake)
{
	struct notices *notices = &intake->probes->setup.notices;

	if (!notices->damages && !notices->waiting.count)
		return;
	if (notices->damages && !intake_memory_has_gone(intake))
		report_damage(intake, notices);
	for (size_t i = 0; i < notices->waiting.count; i++)
		deliver_notice(&intake->delivery, NULL, notices->waiting.items[i].kind, "%s",
			       notices->waiting.items[i].message);
	notices_clear(notices);
}

static enum rings_state take_hits(struct intake *intake)
{
	struct hits *hits = &intake->probes->hits;

	calls_take_all(&intake->calls, hits);

	enum rings_state state = rings_end(&hits->rings);

	intake_notices(intake);
	return state;
}

enum rings_state intake_drain(struct intake *intake)
{
	if (!probes_are_ready(intake->probes))
		return RINGS_EMPTY;
	rings_begin(&intake->probes->hits.rings, RINGS_SOME);
	return take_hits(intake);
}

static void credit(struct intake *intake, const struct binding *binding, const struct tally *tally)
{
	const struct exo_counters *gained = &tally->gained;
	struct tracer *tracer = binding->tracer;
	struct tracer_counters *counters = &tracer->info.counters;
	uint64_t filtered = 0;

	if (tracer->info.observer) {
		counters->lost += binding->returns ? gained->lost_returns : gained->lost;
		return;
	}
	if (binding->returns && gained->lost_returns) {
		tracer->lost_returns += gained->lost_returns;
		counters->complete = false;
	}
	if (tracer->full_at || binding->silent)
		return;
	if (binding->counted) {
		const struct call call = { &tally->site->function, .cpu = tally->cpu };

		deliver_counted(
			&intake->delivery,
			&(struct sighting){ .tracer = tracer, .binding = binding, .entry = &call },
			gained->skipped + gained->lost);
		return;
	}
	if (binding->condition)
		filtered = gained->skipped + (binding->tests_outcome ? gained->skipped_returns : 0);
	counters->hits += filtered;
	counters->filtered += filtered;
	tracer->unreported += gained->lost;
}

static void report_losses(struct intake *intake, unsigned int cpu)
{
	for_each_tracer(tracer, intake->roster) {
		deliver_lost(&intake->delivery, tracer, cpu, tracer->unreported);
		tracer->unreported = 0;
	}
}

static void take_tallies(struct intake *intake)
{
	struct counters *counters = &intake->probes->counters;
	unsigned int cpu = 0;

	for (size_t i = 0; i < counters->tallies.count; i++) {
		const struct tally *tally = &counters->tallies.items[i];
		const struct binding_list *list =
			bindings_at(&intake->roster->bindings, tally->site);

		if (tally->cpu != cpu)
			report_losses(intake, cpu);
		cpu = tally->cpu;
		for_each_binding(binding, list)
			credit(intake, binding, tally);
	}
	counters->tallies.count = 0;
	report_losses(intake, cpu);
	intake_notices(intake);
}

void intake_counters(struct intake *intake)
{
	if (!probes_are_ready(intake->probes))
		return;
	probes_read_counters(intake->probes);
	take_tallies(intake);
}

void intake_catch_up(struct intake *intake)
{
	if (!probes_are_ready(intake->probes))
		return;
	intake_mark(intake);
	intake_take_marked(intake);
}

void intake_mark(struct intake *intake)
{
	rings_begin(&intake->probes->hits.rings, RINGS_ALL);
	probes_read_counters(intake->probes);
}

void intake_take_marked(struct intake *intake)
{
	take_hits(intake);
	take_tallies(intake);
}

uint64_t intake_now(const struct intake *intake)
{
	const struct setup *setup = &intake->probes->setup;
	const struct guest_clock *clock = &setup->clock;

	if (!clock->scale || runtime_at_gate(&setup->runtime))
		return clock->last;
	return MAX(clock->last, clock->ns + now_ns() - clock->sampled_at);
}
