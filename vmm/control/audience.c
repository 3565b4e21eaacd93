#include "vmm/control/audience.h"

#include <inttypes.h>

#include <string.h>

#include "vmm/output/emit.h"

#define NOTIFICATION(method) "{\"jsonrpc\":\"2.0\",\"method\":\"" method "\",\"params\":"

void subscription_free(struct subscription *subscription)
{
	if (subscription->text)
		renderer_destroy(subscription->text);
	free(subscription->tracers.items);
	free(subscription->losses.items);
	*subscription = (struct subscription){ 0 };
}

static void wrap_lines(struct buffer *out, const struct buffer *lines)
{
	for (size_t at = 0; at < lines->size;) {
		const char *end = memchr(lines->data + at, '\n', lines->size - at);
		size_t length = end ? (size_t)(end - lines->data) - at : lines->size - at;

		buffer_puts(out, NOTIFICATION("event"));
		buffer_append(out, lines->data + at, length);
		buffer_puts(out, "}\n");
		at += length + 1;
	}
}

/* The other members let a client that only prints know when to stop, and why. */
static void wrap_text(struct buffer *out, const struct buffer *text, const struct event *event)
{
	buffer_puts(out, NOTIFICATION("text") "{\"text\":");
	render_string(out, STYLE_JSON, text->size ? text->data : "", text->size);
	if (event->type == EVENT_SUMMARY) {
		emit_member_string(out, "type", "summary");
	} else if (event->type == EVENT_END) {
		emit_member_string(out, "type", "end");
		emit_member_string(out, "reason", event->kind);
	} else if (event->type == EVENT_NOTICE) {
		emit_member_string(out, "type", "notice");
		emit_member_string(out, "kind", event->kind);
		emit_member_string(out, "message", event->message);
	}
	buffer_puts(out, "}}\n");
}

/* Leaves the event in `audience->notifications`, for `text` or else for JSON. */
static void render(struct audience *audience, struct renderer *text, const struct event *event)
{
	struct buffer *lines = &audience->lines, *out = &audience->notifications;

	lines->size = 0;
	out->size = 0;
	render_event(text ? text : audience->json, lines, event);
	if (!text)
		wrap_lines(out, lines);
	else if (lines->size || event->type == EVENT_END)
		wrap_text(out, lines, event);
	out->failed |= lines->failed;
}

static void tell_losses(struct client *client)
{
	struct subscription *subscription = &client->subscription;
	AUTO_BUFFER out = { 0 };
	AUTO_BUFFER line = { 0 };

	for (size_t i = 0; i < subscription->losses.count; i++) {
		const struct loss *loss = &subscription->losses.items[i];

		line.size = 0;
		if (subscription->text) {
			buffer_printf(
				&line,
				"... %" PRIu64
				" events of tracer %u on CPU %u lost: this client was too slow\n",
				loss->count, loss->tracer, loss->cpu);
			wrap_text(&out, &line, &(struct event){ .type = EVENT_LOST });
		} else {
			buffer_printf(
				&line,
				"{\"type\":\"lost\",\"tracer\":%u,\"cpu\":%u,\"count\":%" PRIu64
				",\"slow_client\":true}\n",
				loss->tracer, loss->cpu, loss->count);
			wrap_lines(&out, &line);
		}
	}
	subscription->losses.count = 0;
	client_queue(client, &out);
}

void subscription_catch_up(struct client *client)
{
	if (client->subscription.losses.count && client_backlog(client) < QUEUE_ASSURED)
		tell_losses(client);
}

void audience_subscribe(struct audience *audience, struct client *client,
			struct subscription subscription)
{
	tell_losses(client);
	audience->subscribers -= client->subscription.scope != SCOPE_NONE;
	subscription_free(&client->subscription);
	client->subscription = subscription;
	audience->subscribers += subscription.scope != SCOPE_NONE;
}

static struct claim *claim_of(const struct client *client, const struct tracer_info *tracer)
{
	for (size_t i = 0; i < client->claims.count; i++)
		if (client->claims.items[i].tracer == tracer->id)
			return &client->claims.items[i];
	return NULL;
}

static bool owns(const struct client *client, const struct tracer_info *tracer)
{
	return claim_of(client, tracer) || tracer == client->attaching;
}

static bool wants(const struct client *client, const struct event *event)
{
	const struct subscription *subscription = &client->subscription;

	if (!subscription->scope || client->gone)
		return false;
	if (subscription->scope == SCOPE_ALL || !event->tracer)
		return true;
	if (subscription->scope == SCOPE_OWN)
		return owns(client, event->tracer);
	for (size_t i = 0; i < subscription->tracers.count; i++)
		if (subscription->tracers.items[i] == event->tracer->id)
			return true;
	return false;
}

/* Once it has lost one call it loses all until it has caught up, so that its gaps are few. */
static bool is_too_slow(const struct audience *audience, const struct client *client)
{
	size_t backlog = client_backlog(client);

	if (client->subscription.wait)
		return false;
	return client->subscription.losses.count || backlog > QUEUE_DROP ||
	       (backlog > QUEUE_ASSURED && audience->queued > QUEUE_DROP_ALL);
}

static void count_loss(struct client *client, const struct event *event)
{
	struct subscription *subscription = &client->subscription;
	struct loss first = { event->tracer->id, event->call->cpu, 1 };
	struct claim *claim = claim_of(client, event->tracer);

	if (claim) {
		claim->lost_entries += event->type == EVENT_ENTRY;
		claim->lost_returns += event->type == EVENT_RETURN;
	}
	for (size_t i = 0; i < subscription->losses.count; i++) {
		struct loss *loss = &subscription->losses.items[i];

		if (loss->tracer == first.tracer && loss->cpu == first.cpu) {
			loss->count++;
			return;
		}
	}
	if (vector_push(&subscription->losses, first))
		client_hang_up(client);
}

/* What the owner of a private tracer has lost is in no other output, so it is the tracer's gap. */
static bool render_own_summary(struct audience *audience, const struct client *client,
			       struct event event)
{
	const struct claim *claim = claim_of(client, event.tracer);
	struct tracer_info tracer = *event.tracer;

	if (!claim || !tracer.spec.is_private || !(claim->lost_entries + claim->lost_returns))
		return false;

	uint64_t calls = MIN(claim->lost_entries, tracer.counters.delivered);

	tracer.counters.delivered -= calls;
	tracer.counters.lost += calls;
	tracer.counters.missed_returns += claim->lost_returns - MIN(claim->lost_returns, calls);
	tracer.counters.complete = false;
	event.tracer = &tracer;
	render(audience, client->subscription.text, &event);
	return true;
}

static void send_to_subscribers(struct audience *audience, const struct event *event)
{
	bool is_call = event->type == EVENT_ENTRY || event->type == EVENT_RETURN ||
		       (event->type == EVENT_CUSTOM && event->call);
	bool json_is_ready = false;

	for (size_t i = 0; i < audience->count; i++) {
		struct client *client = audience->clients[i];
		struct renderer *text = client->subscription.text;

		if (!wants(client, event))
			continue;
		if (is_call && is_too_slow(audience, client)) {
			count_loss(client, event);
			continue;
		}
		if (event->type == EVENT_SUMMARY || event->type == EVENT_END)
			tell_losses(client);

		bool is_own = event->type == EVENT_SUMMARY &&
			      render_own_summary(audience, client, *event);

		if (!is_own && (text || !json_is_ready))
			render(audience, text, event);
		json_is_ready = !is_own && !text;
		client_queue(client, &audience->notifications);
	}
}

static void drop_claim(struct client *client, unsigned int tracer)
{
	for (size_t i = 0; i < client->claims.count; i++)
		if (client->claims.items[i].tracer == tracer)
			client->claims.items[i] = client->claims.items[--client->claims.count];
}

static void pass_table(const struct audience *audience, const struct event *event)
{
	for (size_t i = 0; i < audience->count; i++) {
		const struct client *client = audience->clients[i];

		if (client->detaching == event->tracer)
			client->table_sink.send(client->table_sink.context, event);
	}
}

static void note_end(struct audience *audience, const struct tracer_info *tracer)
{
	bool asked = false;

	for (size_t i = 0; i < audience->count; i++) {
		drop_claim(audience->clients[i], tracer->id);
		asked |= audience->clients[i]->detaching == tracer;
	}
	if (!asked && tracer->spec.limit)
		audience->ended[audience->ended_count++ % ENDED_TRACERS] = tracer;
}

void audience_send(struct audience *audience, const struct event *event)
{
	if (event->type == EVENT_RETIRE)
		render(audience, NULL, event);
	if (audience->subscribers)
		send_to_subscribers(audience, event);
	if (event->type == EVENT_AGGREGATE)
		pass_table(audience, event);
	else if (event->type == EVENT_SUMMARY)
		note_end(audience, event->tracer);
}

const struct tracer_info *audience_take_ended(struct audience *audience, int64_t id)
{
	for (size_t i = 0; i < ENDED_TRACERS; i++) {
		const struct tracer_info *tracer = audience->ended[i];

		if (tracer && tracer->id == id) {
			audience->ended[i] = NULL;
			return tracer;
		}
	}
	return NULL;
}

bool audience_is_behind(const struct audience *audience)
{
	for (size_t i = 0; i < audience->count; i++) {
		const struct client *client = audience->clients[i];

		if (client->subscription.wait && client_backlog(client) > QUEUE_WAIT &&
		    client_has_output(client))
			return true;
	}
	return false;
}
