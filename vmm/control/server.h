/*
 * The control socket: JSON-RPC 2.0, one message per line. For the main thread, which it never
 * blocks on a client while there is a guest. Call order:
 *
 *	server_open, server_step and server_send..., server_close.
 */
#pragma once

#include <poll.h>

#include "vmm/control/served.h"

#define SERVER_WAKERS 2

/* Both arguments must outlive the server. Clients can connect from here on. */
struct server *server_open(const char *path, struct served *served);

/*
 * Waits that long at most for clients or the caller's own descriptors, and serves the clients. Call
 * it after each step of the engine.
 */
void server_step(struct server *server, uint64_t wait_ns,
		 const struct pollfd wakers[SERVER_WAKERS]);

/* Queues an event for its subscribers. With none, it costs a few comparisons. */
void server_send(struct server *server, const struct event *event);

/* Is a client behind that asked to be waited for? */
bool server_is_behind(const struct server *server);

/*
 * Writes out what is queued, for as long as clients keep reading and `hurry` is false, and frees
 * everything. Needs neither machine nor engine. Accepts NULL.
 */
void server_close(struct server *server, bool (*hurry)(void));
