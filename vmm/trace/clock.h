/* From the guest CPU's counter to the guest's monotonic clock. */
#pragma once

#include "vmm/base/util.h"

struct guest_clock {
	uint64_t scale; /* nanoseconds per tick, times 2^32. Any thread may load it. */
	uint64_t nominal_scale;
	uint64_t measured_scale; /* over the last interval, believed or not */
	bool measures; /* the counter's rate is not known exactly, so samples correct it */
	uint64_t counter; /* the last sample */
	uint64_t ns;
	uint64_t ahead; /* how far we were past that sample: made up for by running slowly */
	uint64_t rate_counter; /* the sample that the rate is measured from */
	uint64_t rate_ns;
	uint64_t sampled_at; /* on the host's clock */
	uint64_t last; /* the latest time that was given out */
};

void clock_start(struct guest_clock *clock, uint64_t frequency, bool exact, uint64_t counter,
		 uint64_t ns);
void clock_sample(struct guest_clock *clock, uint64_t counter, uint64_t ns);
uint64_t clock_ticks(const struct guest_clock *clock, uint64_t ns);

/* Safe from any thread. 0 if `to` is before `from`. */
static inline uint64_t clock_between(const struct guest_clock *clock, uint64_t from, uint64_t to)
{
	uint64_t scale = __atomic_load_n(&clock->scale, __ATOMIC_RELAXED);

	return (int64_t)(to - from) > 0 ? (unsigned __int128)(to - from) * scale >> 32 : 0;
}

/* The time of an event. It never goes back. */
static inline uint64_t clock_time(struct guest_clock *clock, uint64_t counter)
{
	uint64_t since = clock_between(clock, clock->counter, counter);
	uint64_t time = clock->ns + MAX(since, clock->ahead + since / 2);

	if (time > clock->last)
		clock->last = time;
	return clock->last;
}
