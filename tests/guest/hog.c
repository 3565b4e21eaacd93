/* A real-time task that leaves its CPU to nothing but interrupts. */
#include "tests/guest/workload.h"

#include <sched.h>
#include <stdio.h>

void workload_hog(const struct options *options)
{
	uint64_t end = monotonic_ns() + given_or(options->milliseconds, 1000) * 1000000ULL;

	must(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 99 }),
	     "sched_setscheduler");
	puts("{\"ready\":true}");
	fflush(stdout);
	while (monotonic_ns() < end)
		;
}
