/* From the guest CPU's counter to the guest's monotonic clock. */
#pragma once

#include <pthread.h>

#include "vmm/base/util.h"

#define CLOCK_MOST_SKIPS 256

/* A place where the guest's clock did not keep up with the counter, or the other way round. */
struct clock_skip {
	uint64_t counter; /* the first value after it */
	int64_t ns; /* that the counter ran and the clock did not */
};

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

	bool has_skipped; /* the counter has run on in a stop, so samples are searched for skips */
	_Atomic bool awaits_sample; /* all that was recorded before the last stop has been seen */
	struct clock_skip skips[CLOCK_MOST_SKIPS]; /* oldest first */
	size_t skip_count;
	_Atomic uint64_t skipped_at; /* the counter of the latest skip */
	pthread_mutex_t
		skips_lock; /* to change the skips or the sample, and for others to read them */
};

void clock_start(struct guest_clock *clock, uint64_t frequency, bool exact, uint64_t counter,
		 uint64_t ns);
void clock_sample(struct guest_clock *clock, uint64_t counter, uint64_t ns);
uint64_t clock_ticks(const struct guest_clock *clock, uint64_t ns);

/*
 * Under QEMU with KVM, an x86-64 guest's counter runs on while the guest is stopped, and its clock
 * usually does not. This says that there was such a stop, and that each CPU has been asked for a
 * sample. `drained` says that the guest still stands, and has nothing more in its rings.
 */
void clock_note_stop(struct guest_clock *clock, bool drained);

/*
 * clock_duration() for a thread that serves a hypercall. Right after a stop, it waits a moment for
 * the main thread to take the sample that says how long that was.
 */
uint64_t clock_await_duration(struct guest_clock *clock, uint64_t from, uint64_t to);

/* The time of a hypercall, likewise. It can go back by the error of a sample. */
uint64_t clock_await_time(struct guest_clock *clock, uint64_t counter);

/* Parts of the inline functions below. */
void clock_skip_to(struct guest_clock *clock, uint64_t counter);
int64_t clock_skipped(const struct guest_clock *clock, uint64_t from, uint64_t to);

/* Safe from any thread. 0 if `to` is before `from`. */
static inline uint64_t clock_between(const struct guest_clock *clock, uint64_t from, uint64_t to)
{
	uint64_t scale = __atomic_load_n(&clock->scale, __ATOMIC_RELAXED);

	return (int64_t)(to - from) > 0 ? (unsigned __int128)(to - from) * scale >> 32 : 0;
}

/* By the guest's clock, as the times of events are. For the main thread, after clock_time(to). */
static inline uint64_t clock_duration(const struct guest_clock *clock, uint64_t from, uint64_t to)
{
	int64_t ns = (int64_t)clock_between(clock, from, to);

	if (clock->skip_count)
		ns -= clock_skipped(clock, from, to);
	return MAX(ns, 0);
}

static inline uint64_t clock_predict(const struct guest_clock *clock, uint64_t counter)
{
	uint64_t since = clock_between(clock, clock->counter, counter);

	return clock->ns + MAX(since, clock->ahead + since / 2);
}

/* The time of an event. It never goes back. */
static inline uint64_t clock_time(struct guest_clock *clock, uint64_t counter)
{
	if (clock->awaits_sample)
		clock_skip_to(clock, counter);

	uint64_t time = clock_predict(clock, counter);

	if (time > clock->last)
		clock->last = time;
	return clock->last;
}
