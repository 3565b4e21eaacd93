/* Calls that made no record: the guest counts them per site and CPU, and we credit the tracers. */
#include "vmm/trace/core.h"

/* No guest makes this many calls between two looks. */
#define MOST_PLAUSIBLE (1ULL << 48)

static void credit(const struct site *site, const struct binding *binding,
		   const struct exo_counters *gained)
{
	struct tracer *tracer = binding->tracer;
	struct tracer_counters *counters = &tracer->info.counters;
	uint64_t filtered = 0;

	if (binding->returns && gained->lost_returns) {
		tracer->lost_returns += gained->lost_returns;
		counters->complete = false;
	}
	if (tracer->full_at || binding->silent)
		return;
	if (binding->counted) {
		deliver_counted(tracer, site, gained->skipped + gained->lost);
		return;
	}
	if (binding->condition)
		filtered = gained->skipped + (binding->tests_outcome ? gained->skipped_returns : 0);
	counters->hits += filtered;
	counters->filtered += filtered;
	tracer->unreported += gained->lost;
}

static bool gain(const struct exo_counters *now, const struct exo_counters *before,
		 struct exo_counters *out)
{
	*out = (struct exo_counters){ now->skipped - before->skipped,
				      now->skipped_returns - before->skipped_returns,
				      now->lost - before->lost,
				      now->lost_returns - before->lost_returns,
				      now->waited - before->waited };
	return (out->skipped | out->skipped_returns | out->lost) < MOST_PLAUSIBLE;
}

static void charge(struct guest *guest, struct site *site, unsigned int cpu,
		   const struct exo_counters *gained)
{
	struct overhead *overhead = &guest->overhead;
	uint64_t waited =
		clock_between(&guest->clock, 0, (uint64_t)gained->waited << EXO_WAITED_SHIFT);

	overhead_charge(overhead, site, cpu,
			waited * PS_PER_NS + gained->skipped * overhead->count_cost +
				(gained->skipped_returns + gained->lost) * overhead->record_cost);
}

/* The counters of one chunk and CPU as of the last look. NULL without memory. */
static struct exo_counters *credited_of(struct guest *guest, size_t chunk, unsigned int cpu)
{
	struct exo_counters **credited = &guest->credited[chunk * guest->runtime.cpus + cpu];

	if (!*credited)
		*credited = allocate(EXO_CHUNK_OPS, sizeof(**credited));
	return *credited;
}

int counters_start(struct guest *guest)
{
	for (size_t chunk = 0; chunk < guest->slots.chunk_count; chunk++) {
		for (unsigned int cpu = 0; cpu < guest->runtime.cpus; cpu++) {
			struct exo_counters *credited = credited_of(guest, chunk, cpu);

			if (!credited || slots_read_counters(&guest->slots, chunk * EXO_CHUNK_OPS,
							     EXO_CHUNK_OPS, cpu, credited))
				return -1;
		}
	}
	return 0;
}

static void collect_chunk(struct engine *engine, size_t first, size_t count, unsigned int cpu)
{
	struct guest *guest = &engine->guest;
	struct exo_counters *credited = credited_of(guest, first / EXO_CHUNK_OPS, cpu);
	struct exo_counters now[EXO_CHUNK_OPS], gained;

	if (!credited || slots_read_counters(&guest->slots, first, count, cpu, now) ||
	    !memcmp(now, credited, count * sizeof(*now)))
		return;
	for (size_t i = 0; i < count; i++) {
		struct site *site = guest->table.by_slot.items[first + i];

		if (!site || !memcmp(&now[i], &credited[i], sizeof(gained)))
			continue;
		if (!gain(&now[i], &credited[i], &gained)) {
			engine_report_damage(engine, "counters");
			continue;
		}
		charge(guest, site, cpu, &gained);
		for_each_binding(binding, site)
			credit(site, binding, &gained);
	}
	memcpy(credited, now, count * sizeof(*now));
}

static size_t slots_in_use(const struct site_list *by_slot)
{
	size_t count = by_slot->count;

	while (count && !by_slot->items[count - 1])
		count--;
	return count;
}

void counters_credit_answered(struct tracer *tracer)
{
	uint64_t calls = __atomic_exchange_n(&tracer->answered, 0, __ATOMIC_RELAXED);

	tracer->info.counters.hits += calls;
	tracer->info.counters.delivered += calls;
}

void counters_collect(struct engine *engine)
{
	struct guest *guest = &engine->guest;
	size_t used = slots_in_use(&guest->table.by_slot);

	if (!guest->credited || engine->phase != PHASE_RUNNING)
		return;
	engine->collected_at = now_ns();
	guest->rings.has_losses = false;
	for_each_tracer(tracer, engine)
		counters_credit_answered(tracer);
	for (unsigned int cpu = 0; cpu < guest->runtime.cpus; cpu++) {
		for (size_t first = 0; first < used; first += EXO_CHUNK_OPS)
			collect_chunk(engine, first, MIN(used - first, EXO_CHUNK_OPS), cpu);
		for_each_tracer(tracer, engine) {
			deliver_lost(engine, tracer, cpu, tracer->unreported);
			tracer->unreported = 0;
		}
	}
}

void counters_free(struct guest *guest)
{
	for (size_t i = 0; guest->credited && i < (size_t)EXO_MAX_CHUNKS * guest->runtime.cpus; i++)
		free(guest->credited[i]);
	free((void *)guest->credited);
	guest->credited = NULL;
}
