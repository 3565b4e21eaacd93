#include "vmm/run/chores.h"

#include <inttypes.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"

#define FLUSH_PERIOD_NS (100 * NS_PER_MS)
#define METRICS_PERIOD_NS (15 * NS_PER_SECOND) /* without --interval */

static void show_progress(const struct chores *chores, const char *activity)
{
	char line[128];

	snprintf(line, sizeof(line), "%s, %llu s", activity,
		 (now_ns() - chores->began_at) / NS_PER_SECOND);
	log_progress(line);
}

static void show_counters(struct chores *chores)
{
	size_t count;
	const struct tracer_info *const *tracers = engine_tracers(chores->served->engine, &count);
	uint64_t hits = 0, lost = 0;
	char text[96];

	for (size_t i = 0; i < count; i++) {
		hits += tracers[i]->counters.hits;
		lost += tracers[i]->counters.lost;
	}
	snprintf(text, sizeof(text), "%" PRIu64 " calls, %" PRIu64 " lost", hits, lost);
	if (count)
		show_progress(chores, text);
	else
		log_progress(NULL);
}

static void send_to_outputs(void *outputs, const struct event *event)
{
	outputs_send(outputs, event);
}

static void send_to_metrics(void *outputs, const struct event *event)
{
	outputs_send_to_metrics(outputs, event);
}

static int write_aggregates(struct chores *chores)
{
	struct event_sink sink = { chores->options->interval ? send_to_outputs : send_to_metrics,
				   chores->served->outputs };
	size_t count;
	const struct tracer_info *const *tracers = engine_tracers(chores->served->engine, &count);
	AUTO_FREE unsigned int *ids = allocate(count, sizeof(*ids));

	if (!ids)
		return -1;
	outputs_tracers(chores->served->outputs, tracers, count);
	outputs_send_to_metrics(chores->served->outputs, NULL);
	for (size_t i = 0; i < count; i++)
		ids[i] = tracers[i]->aggregates ? tracers[i]->id : 0;
	for (size_t i = 0; i < count; i++)
		if (ids[i] && engine_read(chores->served->engine, ids[i], &sink) &&
		    error_kind() != ERROR_NOT_FOUND)
			return -1;
	return 0;
}

/* outputs_close() will say what went wrong. A reader that has had enough is no failure. */
void chores_flush(struct chores *chores)
{
	const struct engine *engine = chores->served->engine;

	outputs_guest(chores->served->outputs,
		      !chores->served->panicked && (!engine || engine_has_kernel(engine)));
	if (!outputs_flush(chores->served->outputs))
		return;
	if (outputs_reader_left(chores->served->outputs))
		ending_set(chores->ending, "closed", STATUS_DONE);
	else
		ending_set(chores->ending, "error", STATUS_FAILED);
}

/* A metrics file never stands still in a run that goes on. */
static uint64_t interval_of(const struct chores *chores)
{
	if (chores->options->interval || !outputs_have_metrics(chores->served->outputs))
		return chores->options->interval;
	return METRICS_PERIOD_NS;
}

void chores_start(struct chores *chores)
{
	chores->tables_at = now_ns() + interval_of(chores);
}

void chores_do(struct chores *chores, bool idle)
{
	uint64_t interval = interval_of(chores);

	if (interval && is_due(&chores->tables_at, interval) && write_aggregates(chores))
		ending_fail(chores->ending);
	if (idle || is_due(&chores->flush_at, FLUSH_PERIOD_NS))
		chores_flush(chores);
}

void chores_show_progress(struct chores *chores, const char *activity)
{
	if (!chores->shows_progress || now_ns() - chores->began_at <= NS_PER_SECOND ||
	    !is_due(&chores->progress_at, NS_PER_SECOND))
		return;
	if (activity)
		show_progress(chores, activity);
	else
		show_counters(chores);
}
