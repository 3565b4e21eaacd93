/* One connection's way out: its queue, and which events it is to get. */
#pragma once

#include "vmm/output/render.h"

/* Bytes queued for one client. */
#define QUEUE_ASSURED (256 << 10) /* calls are never dropped below this */
#define QUEUE_WAIT (1 << 20) /* above this, a client with `on_full: wait` holds the rings */
#define QUEUE_DROP (8 << 20) /* above this, calls are dropped */
#define QUEUE_DROP_ALL (32 << 20) /* and also when all queues together are above this */
#define QUEUE_NO_REQUESTS (16 << 20) /* above this, the client's requests wait */
#define QUEUE_MOST (256 << 20) /* above this, the connection is closed */

/* Events that a slow client has lost and was not yet told about. */
struct loss {
	unsigned int tracer;
	uint32_t cpu;
	uint64_t count;
};

enum scope {
	SCOPE_NONE,
	SCOPE_ALL,
	SCOPE_LISTED,
	SCOPE_OWN,
};

struct subscription {
	enum scope scope;
	VECTOR(unsigned int) tracers;
	bool wait;
	struct renderer *text; /* NULL for JSON */
	VECTOR(struct loss) losses;
};

struct claim {
	unsigned int tracer;
	bool keep;
	/* Events that this client was too slow for: */
	uint64_t lost_entries;
	uint64_t lost_returns;
};

struct client {
	int descriptor;
	struct buffer queue;
	size_t sent; /* of the queue */
	size_t reply_at; /* where in the queue the reply in the making goes; SIZE_MAX for its end */
	size_t *all_queued; /* bytes, of all clients */
	bool gone; /* nothing can be written any more */
	bool is_launcher; /* of a BPF tool: once the reply is out, the toolbox gets the connection
			   */

	struct subscription subscription;
	VECTOR(struct claim) claims; /* the tracers that it attached and that are still there */
	const struct tracer_info *attaching;
	/* The tracer that it is detaching, and where its table goes. */
	const struct tracer_info *detaching;
	struct event_sink table_sink;

	struct sampler *sampler; /* for guest.top, which compares each sample with the one before */
	uint64_t sampled_kernel; /* when its kernel was found */
};

static inline size_t client_backlog(const struct client *client)
{
	return client->queue.size - client->sent;
}

/* Is there any of that which may be written now? */
static inline bool client_has_output(const struct client *client)
{
	return client->sent < MIN(client->reply_at, client->queue.size);
}

void client_queue(struct client *client, const struct buffer *bytes);

/* Makes the present reply come before what is queued from now on, which has to wait for it. */
void client_reserve_reply(struct client *client);
void client_queue_reply(struct client *client, const struct buffer *bytes);
void client_write(struct client *client);

/* Drops the queue and all later output. Requests that have arrived are still carried out. */
void client_hang_up(struct client *client);
