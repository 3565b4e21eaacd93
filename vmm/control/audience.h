/* Events on their way to the clients that subscribed, and the books on tracers that end. */
#pragma once

#include "vmm/control/client.h"

#define MOST_CLIENTS 64
#define ENDED_TRACERS 64

struct audience {
	struct client *clients[MOST_CLIENTS];
	size_t count;
	size_t subscribers;
	size_t queued; /* for all clients */

	struct renderer *json;
	struct buffer lines; /* the present event as the renderer gives it */
	struct buffer notifications; /* and as JSON subscribers get it */

	/* Tracers that reached their limit, so that a late tracer.detach still gets a summary. */
	const struct tracer_info *ended[ENDED_TRACERS];
	size_t ended_count;
};

void audience_send(struct audience *audience, const struct event *event);

/* Takes over the subscription, in place of the client's last one. An empty one ends that. */
void audience_subscribe(struct audience *audience, struct client *client,
			struct subscription subscription);
void subscription_free(struct subscription *subscription);

/* Tells a client that has caught up what it lost. */
void subscription_catch_up(struct client *client);

/* Is a client behind that asked to be waited for, and that could read on? */
bool audience_is_behind(const struct audience *audience);

/* One that has reached its limit, once. Or NULL. */
const struct tracer_info *audience_take_ended(struct audience *audience, int64_t id);
