#include "vmm/trace/clock.h"

#define RATE_INTERVAL_NS (200 * NS_PER_MS)
/* Rates are compared to within one part in so many. */
#define PLAUSIBLE 8
#define SAME 512

static uint64_t scale_of(uint64_t ns, uint64_t ticks)
{
	return ((unsigned __int128)ns << 32) / MAX(ticks, 1);
}

void clock_start(struct guest_clock *clock, uint64_t frequency, bool exact, uint64_t counter,
		 uint64_t ns)
{
	uint64_t scale = scale_of(NS_PER_SECOND, frequency) ?: 1;

	*clock = (struct guest_clock){
		.scale = scale,
		.nominal_scale = scale,
		.measures = !exact,
		.counter = counter,
		.ns = ns,
		.rate_counter = counter,
		.rate_ns = ns,
		.sampled_at = now_ns(),
		.last = ns,
	};
}

static bool is_near(uint64_t scale, uint64_t other, uint64_t parts)
{
	return (scale > other ? scale - other : other - scale) <= other / parts;
}

/*
 * The guest's clock can stand still or jump, as it does in a boot, and one interval cannot tell
 * that from another rate. So a rate counts only if the nominal one or the previous one confirms it.
 */
static void measure_rate(struct guest_clock *clock, uint64_t counter, uint64_t ns)
{
	if (clock_between(clock, clock->rate_counter, counter) < RATE_INTERVAL_NS)
		return;

	uint64_t scale = scale_of(ns - clock->rate_ns, counter - clock->rate_counter);
	bool confirmed = is_near(scale, clock->nominal_scale, SAME) ||
			 is_near(scale, clock->measured_scale, SAME);

	if (confirmed && is_near(scale, clock->nominal_scale, PLAUSIBLE))
		__atomic_store_n(&clock->scale, scale, __ATOMIC_RELAXED);
	clock->measured_scale = scale;
	clock->rate_counter = counter;
	clock->rate_ns = ns;
}

void clock_sample(struct guest_clock *clock, uint64_t counter, uint64_t ns)
{
	if (clock->measures)
		measure_rate(clock, counter, ns);
	clock->counter = counter;
	clock->ns = ns;
	clock->ahead = clock->last > ns ? clock->last - ns : 0;
	clock->sampled_at = now_ns();
}

uint64_t clock_ticks(const struct guest_clock *clock, uint64_t ns)
{
	unsigned __int128 ticks = ((unsigned __int128)ns << 32) / clock->scale;

	return ticks > UINT64_MAX ? UINT64_MAX : ticks;
}
