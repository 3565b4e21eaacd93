/*
 * Our sign of life: a word in the guest that keeps changing. An attached guest that waits for us
 * gives up when it stands still.
 */
#pragma once

#include <pthread.h>

#include "vmm/probe/runtime/region.h"

struct heartbeat {
	const struct region *shared;
	pthread_mutex_t lock;
	uint64_t value;
	uint64_t beaten_at; /* by the main thread; 0 while the deputy must not beat */

	enum {
		DEPUTY_NONE,
		DEPUTY_ON_DUTY,
		DEPUTY_DISMISSED
	} state;
	pthread_t deputy;
	pthread_cond_t dismissal;
	clockid_t main_cpu_time;
};

/* `shared` is the runtime's struct exo_shared. All calls are the main thread's. */
void heartbeat_start(struct heartbeat *heartbeat, const struct region *shared, uint64_t first);

/*
 * One piece of the main thread's work, such as indexing the kernel's types, can outlast a guest's
 * patience on a busy host. The deputy is a thread that beats meanwhile, for a few seconds at most.
 * It does not beat for a main thread that is blocked, as by a reader that does not read.
 */
int heartbeat_appoint_deputy(struct heartbeat *heartbeat);
void heartbeat_dismiss_deputy(struct heartbeat *heartbeat);

void heartbeat_beat(struct heartbeat *heartbeat);

/* Nothing is written until the next beat. */
void heartbeat_suspend(struct heartbeat *heartbeat);
