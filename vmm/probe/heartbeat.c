#include "vmm/probe/heartbeat.h"

#include <time.h>

#include "proto/abi.h"
#include "vmm/machine/child.h"

#define LOOK_PERIOD_NS (100 * NS_PER_MS)
#define LONGEST_WORK_NS (4 * NS_PER_SECOND)

void heartbeat_start(struct heartbeat *heartbeat, const struct region *shared, uint64_t first)
{
	*heartbeat = (struct heartbeat){
		.shared = shared,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.value = first,
		.dismissal = PTHREAD_COND_INITIALIZER,
	};
}

static void store_next(struct heartbeat *heartbeat)
{
	region_store(heartbeat->shared, MEMBER(exo_shared, heartbeat), ++heartbeat->value);
}

void heartbeat_beat(struct heartbeat *heartbeat)
{
	pthread_mutex_lock(&heartbeat->lock);
	store_next(heartbeat);
	heartbeat->beaten_at = now_ns();
	pthread_mutex_unlock(&heartbeat->lock);
}

void heartbeat_suspend(struct heartbeat *heartbeat)
{
	pthread_mutex_lock(&heartbeat->lock);
	heartbeat->beaten_at = 0;
	pthread_mutex_unlock(&heartbeat->lock);
}

/*
 * The main thread cannot look whether the guest has been reset or reverted meanwhile. But a word
 * that still holds our last beat has found no other use.
 */
static void beat_if_late(struct heartbeat *heartbeat)
{
	uint64_t silence = now_ns() - heartbeat->beaten_at;

	if (heartbeat->beaten_at && silence > LOOK_PERIOD_NS && silence < LONGEST_WORK_NS &&
	    region_load(heartbeat->shared, MEMBER(exo_shared, heartbeat)) == heartbeat->value)
		store_next(heartbeat);
}

static uint64_t main_cpu_ns(const struct heartbeat *heartbeat)
{
	struct timespec used = { 0 };

	clock_gettime(heartbeat->main_cpu_time, &used);
	return used.tv_sec * NS_PER_SECOND + used.tv_nsec;
}

static void *deputize(void *argument)
{
	struct heartbeat *heartbeat = argument;

	pthread_mutex_lock(&heartbeat->lock);
	while (heartbeat->state == DEPUTY_ON_DUTY) {
		uint64_t used = main_cpu_ns(heartbeat), until = now_ns() + LOOK_PERIOD_NS;

		pthread_cond_clockwait(
			&heartbeat->dismissal, &heartbeat->lock, CLOCK_MONOTONIC,
			&(struct timespec){ until / NS_PER_SECOND, until % NS_PER_SECOND });
		if (main_cpu_ns(heartbeat) != used)
			beat_if_late(heartbeat);
	}
	pthread_mutex_unlock(&heartbeat->lock);
	return NULL;
}

int heartbeat_appoint_deputy(struct heartbeat *heartbeat)
{
	pthread_getcpuclockid(pthread_self(), &heartbeat->main_cpu_time);
	heartbeat->state = DEPUTY_ON_DUTY;
	if (!child_thread(&heartbeat->deputy, "heartbeat", deputize, heartbeat))
		return 0;
	heartbeat->state = DEPUTY_NONE;
	return -1;
}

void heartbeat_dismiss_deputy(struct heartbeat *heartbeat)
{
	if (heartbeat->state != DEPUTY_ON_DUTY)
		return;
	pthread_mutex_lock(&heartbeat->lock);
	heartbeat->state = DEPUTY_DISMISSED;
	heartbeat->beaten_at = 0;
	pthread_cond_signal(&heartbeat->dismissal);
	pthread_mutex_unlock(&heartbeat->lock);
	pthread_join(heartbeat->deputy, NULL);
}
