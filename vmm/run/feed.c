#include "vmm/run/feed.h"

#include <string.h>

#include "vmm/base/log.h"

#define MOST_EARLY_NOTICES 1024

/* A panicked kernel prints and then spins, which can fill a flight recorder in milliseconds. */
static void send_to_flight(struct feed *feed, const struct event *event)
{
	if (feed->flight == FLIGHT_FROZEN)
		return;
	outputs_send(feed->served->outputs, event);
	if (event->type == EVENT_ENTRY && !event->call->function->module &&
	    !strcmp(event->call->function->name, "panic"))
		feed->flight = FLIGHT_FROZEN;
}

void feed_freeze_flight(struct feed *feed, bool frozen)
{
	if (feed->flight != FLIGHT_NONE)
		feed->flight = frozen ? FLIGHT_FROZEN : FLIGHT_RECORDING;
}

static void deliver(struct feed *feed, const struct event *event)
{
	if (feed->flight != FLIGHT_NONE && event->call)
		send_to_flight(feed, event);
	else
		outputs_send(feed->served->outputs, event);
	if (feed->server)
		server_send(feed->server, event);
}

static struct event new_event(const struct feed *feed, enum event_type type)
{
	const struct served *served = feed->served;

	return (struct event){
		.type = type,
		.kernel = served->kernel,
		.ts = served->engine ? engine_now(served->engine) : 0,
		.depth = -1,
	};
}

void feed_start(struct feed *feed)
{
	if (feed->state == FEED_STARTED)
		return;

	struct event start = new_event(feed, EVENT_START);

	start.tracers = feed->armed.items;
	start.tracer_count = feed->armed.count;
	start.cpus = feed->served->target->machine->cpus;
	feed->state = FEED_STARTED;
	deliver(feed, &start);
	for (size_t i = 0; i < feed->early_notices.count; i++)
		deliver(feed, &feed->early_notices.items[i].event);
}

static void keep_notice(struct feed *feed, const struct event *event)
{
	struct early_notice notice = { *event, duplicate(event->kind), duplicate(event->message) };

	notice.event.kind = notice.kind;
	notice.event.message = notice.message;
	if (notice.kind && notice.message && feed->early_notices.count < MOST_EARLY_NOTICES &&
	    !vector_push(&feed->early_notices, notice))
		return;
	free(notice.kind);
	free(notice.message);
}

void feed_free(struct feed *feed)
{
	for (size_t i = 0; i < feed->early_notices.count; i++) {
		free(feed->early_notices.items[i].kind);
		free(feed->early_notices.items[i].message);
	}
	free(feed->early_notices.items);
	free((void *)feed->armed.items);
}

static void show_notice(const struct feed *feed, const char *message)
{
	if (!feed->shows_notices || feed->state != FEED_STARTED)
		log_line("%s", message);
}

void feed_send(struct feed *feed, const struct event *event)
{
	if (event->type == EVENT_NOTICE)
		show_notice(feed, event->message);
	feed->summaries += event->type == EVENT_SUMMARY;
	if (feed->state == FEED_ARMING && event->type == EVENT_NOTICE)
		keep_notice(feed, event);
	else if (feed->state == FEED_ARMING)
		feed_start(feed);
	if (feed->state == FEED_STARTED)
		deliver(feed, event);
}

void feed_notice(struct feed *feed, const char *kind, const char *message)
{
	struct event notice = new_event(feed, EVENT_NOTICE);

	notice.kind = kind;
	notice.message = message;
	if (feed->state == FEED_STARTED)
		deliver(feed, &notice);
	show_notice(feed, message);
}

void feed_end(struct feed *feed, const struct ending *ending)
{
	struct event end = new_event(feed, EVENT_END);

	end.kind = ending->reason;
	end.status = ending->status;
	if (feed->state == FEED_STARTED)
		deliver(feed, &end);
	feed->state = FEED_CLOSED;
}
