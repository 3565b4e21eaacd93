/* Looks at a guest again and again, and works out what has happened in between. */
#pragma once

#include "vmm/linux/task_table.h"
#include "vmm/linux/vitals.h"

/* In percent. They add up to 100, unless there is nothing to tell. */
struct cpu_shares {
	bool known;
	double percent[CPU_KINDS];
};

struct sample {
	const struct kernel *kernel;
	bool held; /* the machine stands still, or is a dump */
	struct vitals vitals;
	struct task_table processes;
	char tasks_problem[VITALS_TEXT_SIZE]; /* why there are no processes; else "" */

	/* Since the sample before. A first sample has an `interval` of 0, and no shares. */
	uint64_t interval;
	struct cpu_shares all_cpus;
	VECTOR(struct cpu_shares) cpus; /* as many as the vitals have */
};

struct sampler *sampler_open(const struct kernel *kernel);
/* At any point, and also after the kernel has been closed. Takes NULL. */
void sampler_close(struct sampler *sampler);

/*
 * Takes the next sample in small steps, and returns PROGRESS_DONE with the last of them. It neither
 * pauses nor writes, and a part that cannot be read is no failure.
 */
enum progress sampler_step(struct sampler *sampler);

/* The latest whole sample, which lasts until the next one is whole; or NULL. */
const struct sample *sampler_latest(const struct sampler *sampler);
