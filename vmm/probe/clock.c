#include "vmm/probe/clock.h"

#include <string.h>

#define RATE_INTERVAL_NS (200 * NS_PER_MS)
/* Rates are compared to within one part in so many. */
#define PLAUSIBLE 8
#define SAME 512
/* Less than this is the error of a sample, whose two readings are not made at once. */
#define SHORTEST_SKIP_NS (200 * NS_PER_US)
#define SAMPLE_PATIENCE_NS (100 * NS_PER_MS)
#define SAMPLE_POLL_NS (200 * NS_PER_US)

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
		.skips_lock = PTHREAD_MUTEX_INITIALIZER,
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

/* The next skip takes it over, so only a call that began or ended between the two is off. */
static void forget_smallest_skip(struct guest_clock *clock)
{
	struct clock_skip *skips = clock->skips;
	size_t smallest = 0;

	for (size_t i = 1; i < clock->skip_count / 2; i++)
		if (llabs(skips[i].ns) < llabs(skips[smallest].ns))
			smallest = i;
	skips[smallest + 1].ns += skips[smallest].ns;
	clock->skip_count--;
	memmove(&skips[smallest], &skips[smallest + 1],
		(clock->skip_count - smallest) * sizeof(*skips));
}

/* Time that has been given out already is no skip: it is made up for by running slowly. */
static void look_for_skip(struct guest_clock *clock, uint64_t counter, uint64_t ns)
{
	int64_t skipped = (int64_t)(clock_predict(clock, counter) - MAX(ns, clock->last));

	if ((uint64_t)llabs(skipped) < SHORTEST_SKIP_NS)
		return;
	pthread_mutex_lock(&clock->skips_lock);
	if (clock->skip_count == CLOCK_MOST_SKIPS)
		forget_smallest_skip(clock);
	clock->skips[clock->skip_count++] = (struct clock_skip){ counter, skipped };
	clock->skipped_at = counter;
	pthread_mutex_unlock(&clock->skips_lock);
	/* An interval with a skip in it says nothing of the rate. */
	clock->rate_counter = counter;
	clock->rate_ns = ns;
}

int64_t clock_skipped(const struct guest_clock *clock, uint64_t from, uint64_t to)
{
	int64_t ns = 0;

	for (size_t i = clock->skip_count; i; i--) {
		const struct clock_skip *skip = &clock->skips[i - 1];

		if ((int64_t)(skip->counter - from) <= 0)
			break;
		if ((int64_t)(to - skip->counter) >= 0)
			ns += skip->ns;
	}
	return ns;
}

static void await_sample(const struct guest_clock *clock)
{
	for (uint64_t waited = 0; clock->awaits_sample && waited < SAMPLE_PATIENCE_NS;
	     waited += SAMPLE_POLL_NS)
		sleep_ns(SAMPLE_POLL_NS);
}

uint64_t clock_await_time(struct guest_clock *clock, uint64_t counter)
{
	await_sample(clock);
	pthread_mutex_lock(&clock->skips_lock);

	uint64_t ns = clock_predict(clock, counter) - clock_between(clock, counter, clock->counter);

	pthread_mutex_unlock(&clock->skips_lock);
	return ns;
}

uint64_t clock_await_duration(struct guest_clock *clock, uint64_t from, uint64_t to)
{
	await_sample(clock);
	if ((int64_t)(clock->skipped_at - from) <= 0)
		return clock_between(clock, from, to);
	pthread_mutex_lock(&clock->skips_lock);

	uint64_t ns = clock_duration(clock, from, to);

	pthread_mutex_unlock(&clock->skips_lock);
	return ns;
}

void clock_note_stop(struct guest_clock *clock, bool drained)
{
	clock->has_skipped = true;
	if (drained)
		clock->awaits_sample = true;
}

/*
 * A CPU that was stopped in the middle of a record finishes that before it takes a sample. Such an
 * event happened at the moment of the stop, of which the last event is all that we know.
 */
void clock_skip_to(struct guest_clock *clock, uint64_t counter)
{
	clock_sample(clock, counter, MAX(clock->last, clock->ns));
}

void clock_sample(struct guest_clock *clock, uint64_t counter, uint64_t ns)
{
	if (clock->has_skipped)
		look_for_skip(clock, counter, ns);
	if (clock->measures)
		measure_rate(clock, counter, ns);
	pthread_mutex_lock(&clock->skips_lock);
	clock->counter = counter;
	clock->ns = ns;
	clock->ahead = clock->last > ns ? clock->last - ns : 0;
	pthread_mutex_unlock(&clock->skips_lock);
	clock->awaits_sample = false;
	clock->sampled_at = now_ns();
}

uint64_t clock_ticks(const struct guest_clock *clock, uint64_t ns)
{
	unsigned __int128 ticks = ((unsigned __int128)ns << 32) / clock->scale;

	return ticks > UINT64_MAX ? UINT64_MAX : ticks;
}
