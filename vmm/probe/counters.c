#include "vmm/probe/counters.h"

#include <string.h>

#include "vmm/probe/source.h"

/* No guest makes this many calls between two looks. */
#define MOST_PLAUSIBLE (1ULL << 48)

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

static void charge(struct overhead *overhead, const struct guest_clock *clock,
		   const struct tally *tally)
{
	const struct exo_counters *gained = &tally->gained;
	uint64_t waited = clock_between(clock, 0, (uint64_t)gained->waited << EXO_WAITED_SHIFT);

	overhead_charge(overhead, tally->site, tally->cpu,
			waited * PS_PER_NS +
				gained->skipped * overhead_of_count(overhead, tally->site) +
				(gained->skipped_returns + gained->lost) *
					overhead_of_record(overhead, tally->site));
}

/* The counters of one chunk and CPU as of the last look. NULL without memory. */
static struct exo_counters *seen_of(struct counters *counters, size_t chunk, unsigned int cpu)
{
	struct exo_counters **seen = &counters->seen[(size_t)cpu * EXO_MAX_CHUNKS + chunk];

	if (!*seen)
		*seen = allocate(EXO_CHUNK_OPS, sizeof(**seen));
	return *seen;
}

int counters_start(struct counters *counters, const struct setup *setup)
{
	size_t count = (size_t)EXO_MAX_CHUNKS * setup->runtime.cpus;

	counters_free(counters);
	counters->seen = (struct exo_counters **)allocate(count, sizeof(*counters->seen));
	if (!counters->seen)
		return -1;
	counters->seen_count = count;
	for (size_t chunk = 0; chunk < setup->slots.chunk_count; chunk++) {
		for (unsigned int cpu = 0; cpu < setup->runtime.cpus; cpu++) {
			struct exo_counters *seen = seen_of(counters, chunk, cpu);

			if (!seen || slots_read_counters(&setup->slots, chunk * EXO_CHUNK_OPS,
							 EXO_CHUNK_OPS, cpu, seen))
				return -1;
		}
	}
	return 0;
}

void counters_free(struct counters *counters)
{
	for (size_t i = 0; i < counters->seen_count; i++)
		free(counters->seen[i]);
	free((void *)counters->seen);
	free(counters->tallies.items);
	*counters = (struct counters){ 0 };
}

/* What cannot be read or kept now is there at the next look. */
static void read_chunk(struct counters *counters, struct setup *setup, size_t first, size_t count,
		       unsigned int cpu)
{
	struct exo_counters *seen = seen_of(counters, first / EXO_CHUNK_OPS, cpu);
	struct exo_counters now[EXO_CHUNK_OPS];

	if (!seen || slots_read_counters(&setup->slots, first, count, cpu, now) ||
	    !memcmp(now, seen, count * sizeof(*now)))
		return;
	for (size_t i = 0; i < count; i++) {
		struct tally tally = { .site = setup->table.by_slot.items[first + i], .cpu = cpu };

		if (tally.site && memcmp(&now[i], &seen[i], sizeof(*now)) != 0) {
			if (!gain(&now[i], &seen[i], &tally.gained))
				notices_add_damage(&setup->notices, "counters");
			else if (vector_push(&counters->tallies, tally))
				return;
		}
		seen[i] = now[i];
	}
}

static size_t slots_in_use(const struct site_list *by_slot)
{
	size_t count = by_slot->count;

	while (count && !by_slot->items[count - 1])
		count--;
	return count;
}

/* The kernel does not tell on which CPU. */
static void read_losses(struct counters *counters, struct setup *setup, enum source_kind kind)
{
	for_each_site(site, &setup->table.others[kind]) {
		if (!site->registered ||
		    vector_reserve(&counters->tallies, counters->tallies.count + 1))
			continue;

		struct tally tally = { .site = site,
				       .gained.lost = sources[kind]->take_losses(setup, site) };

		if (tally.gained.lost >= MOST_PLAUSIBLE)
			notices_add_damage(&setup->notices, "counters");
		else if (tally.gained.lost)
			counters->tallies.items[counters->tallies.count++] = tally;
	}
}

void counters_read(struct counters *counters, struct setup *setup, struct overhead *overhead)
{
	size_t used = slots_in_use(&setup->table.by_slot), earlier = counters->tallies.count;

	counters->read_at = now_ns();
	for (unsigned int cpu = 0; cpu < setup->runtime.cpus; cpu++)
		for (size_t first = 0; first < used; first += EXO_CHUNK_OPS)
			read_chunk(counters, setup, first, MIN(used - first, EXO_CHUNK_OPS), cpu);
	for (size_t kind = 0; kind < SOURCE_COUNT; kind++)
		if (sources[kind]->take_losses)
			read_losses(counters, setup, kind);
	for (size_t i = earlier; i < counters->tallies.count; i++)
		charge(overhead, &setup->clock, &counters->tallies.items[i]);
}
