/*
 * The service: calls kernel functions for the host, in PID 1 at the boot gate or in a work item
 * that the timer tick queues. Part of the resident code, so every byte counts.
 */
#include "guest/common/guest.h"

/* Enough to outlast the host's work between two requests: a sleep there costs two ticks. */
#define POLLS_BEFORE_SLEEP (500000 / CPU_RELAX_COST)
#define SLEEPS_BEFORE_LEAVING 100

static struct exo_anchor *anchor(void)
{
	return (struct exo_anchor *)exo_resident.anchor;
}

static void answer(struct exo_anchor *at, uint32_t request)
{
	const uint64_t *word = at->arguments;
	uint64_t function = READ(at->function);
	uint64_t *keep_at = (uint64_t *)at->keep_at;

	/* No function: the host has withdrawn the request. */
	if (function) {
		at->result = exo_call(word[0], word[1], word[2], word[3], function);
		if (keep_at)
			*keep_at = at->result;
	}
	RELEASE(at->reply, request);
}

/* The gate only spins: a sleep would show in the trace, and its guest cannot outlive the host. */
static void serve(const void *work)
{
	struct exo_anchor *at = anchor();

	for (uint32_t idle = 0; idle < POLLS_BEFORE_SLEEP + SLEEPS_BEFORE_LEAVING; idle += !!work) {
		uint32_t request = ACQUIRE(at->request);

		if (request != at->reply) {
			answer(at, request);
			idle = 0;
		} else if (!READ(at->open)) {
			break;
		} else if (idle >= POLLS_BEFORE_SLEEP) {
			exo_call(1, 0, 0, 0, exo_resident.msleep);
		} else {
			cpu_relax();
		}
	}
	RELEASE(at->serving, 0);
}

void exo_gate_stub(void)
{
	WRITE(anchor()->serving, 1);
	serve(NULL);
	exo_call(0, 0, 0, 0, exo_resident.gate_target);
}

/*
 * The work item lies on the first idle task's stack. CONFIG_DEBUG_OBJECTS_WORK checks, when it
 * first sees an item, that it was declared to be on the running task's stack if and only if it is.
 */
static void queue_work(struct exo_anchor *at)
{
	uint64_t work = (uint64_t)at->work;

	if (exo_resident.init_work)
		exo_call(work, cpu_task_at(exo_resident.current) == exo_resident.first_task, 0, 0,
			 exo_resident.init_work);
	exo_call((uint64_t)serve, work, 0, 0, exo_resident.execute_in_process_context);
}

/* In the timer interrupt, with no lock held. */
void exo_tick_stub(uint64_t argument)
{
	struct exo_anchor *at = anchor();

	if (READ(at->request) != READ(at->reply) &&
	    !__atomic_exchange_n(&at->serving, 1, __ATOMIC_ACQUIRE))
		queue_work(at);
	exo_call(argument, 0, 0, 0, exo_resident.tick_target);
}

void exo_update_stub(uint64_t command)
{
	exo_call(command, 0, 0, 0, anchor()->bracket);
}
