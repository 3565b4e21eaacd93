#include "vmm/control/server.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/control/conversation.h"
#include "vmm/control/listener.h"
#include "vmm/output/listing.h"

/* How long the end of a run waits for a client that reads nothing. */
#define PATIENCE_NS (2 * NS_PER_SECOND)
#define PATIENCE_WAITED_FOR_NS (30 * NS_PER_SECOND)
#define CLOSE_TICK_MS 100

struct server {
	struct served *served;
	struct listener listener;
	struct audience audience;
};

struct server *server_open(const char *path, struct served *served)
{
	struct server *server = allocate(1, sizeof(*server));

	if (!server)
		return NULL;
	server->served = served;
	server->audience.json = renderer_create(STYLE_JSON);
	if (server->audience.json && !listener_open(&server->listener, "--socket", path))
		return server;
	if (server->audience.json)
		renderer_destroy(server->audience.json);
	free(server);
	return NULL;
}

static struct conversation *conversation_at(const struct server *server, size_t index)
{
	return container_of(server->audience.clients[index], struct conversation, client);
}

static void turn_away(int descriptor)
{
	AUTO_BUFFER reply = { 0 };

	reply_fault(&reply, NULL, FAULT_CALL);
	buffer_putc(&reply, '\n');
	send(descriptor, reply.data, reply.size, MSG_NOSIGNAL);
	close(descriptor);
}

static void accept_client(struct server *server)
{
	struct audience *audience = &server->audience;
	int descriptor =
		accept4(server->listener.descriptor, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct conversation *conversation = NULL;

	if (descriptor < 0)
		return;
	if (audience->count == MOST_CLIENTS)
		error_of(ERROR_BUSY, "vmm serves at most %d clients at once", MOST_CLIENTS);
	else
		conversation = conversation_create(descriptor, server->served, audience);
	if (conversation)
		audience->clients[audience->count++] = &conversation->client;
	else
		turn_away(descriptor);
}

/* A client that has only shut its writing half, as `echo | socat` does, still gets its events. */
static bool is_finished(const struct conversation *conversation)
{
	const struct client *client = &conversation->client;

	if (conversation->state != CONVERSATION_IDLE)
		return false;
	if (client->is_launcher)
		return !client_backlog(client);
	return client->gone || (conversation->input_ended && !client_backlog(client) &&
				!client->subscription.scope);
}

static void remove_client(struct server *server, size_t index)
{
	struct conversation *conversation = conversation_at(server, index);

	server->audience.clients[index] = server->audience.clients[--server->audience.count];
	conversation_destroy(conversation);
}

static void detach_claims(const struct server *server, const struct client *client)
{
	for (size_t i = 0; i < client->claims.count; i++)
		if (!client->claims.items[i].keep)
			engine_detach(server->served->engine, client->claims.items[i].tracer);
}

/* If this fails, the launcher finds its link closed. */
static void hand_over(const struct server *server, const struct client *client)
{
	if (client->is_launcher && !client->gone)
		toolbox_add(server->served->toolbox, fcntl(client->descriptor, F_DUPFD_CLOEXEC, 0));
}

static void write_all(const struct server *server)
{
	for (size_t i = 0; i < server->audience.count; i++) {
		client_write(server->audience.clients[i]);
		subscription_catch_up(server->audience.clients[i]);
	}
}

static struct pollfd entry_of(const struct conversation *conversation, uint64_t *wait_ns)
{
	const struct client *client = &conversation->client;
	bool has_room = client_backlog(client) < QUEUE_NO_REQUESTS || conversation->has_message;
	bool reads = conversation->state == CONVERSATION_IDLE && !conversation->input_ended;

	if (conversation->state == CONVERSATION_READY && has_room)
		*wait_ns = 0;
	else if (conversation->state == CONVERSATION_WAITING)
		*wait_ns = MIN(*wait_ns, LISTING_WAIT_NS);
	return (struct pollfd){
		.fd = client->gone && conversation->has_message ? -1 : client->descriptor,
		.events = (short)((reads && has_room ? POLLIN : 0) |
				  (client_has_output(client) ? POLLOUT : 0)),
	};
}

/* Marks the clients that have something to say. Returns whether another one is knocking. */
static bool wait_for_clients(struct server *server, uint64_t wait_ns,
			     const struct pollfd wakers[SERVER_WAKERS])
{
	struct pollfd entries[MOST_CLIENTS + 1 + SERVER_WAKERS];
	size_t count = server->audience.count;

	for (size_t i = 0; i < count; i++)
		entries[i] = entry_of(conversation_at(server, i), &wait_ns);
	entries[count] = (struct pollfd){ .fd = server->listener.descriptor, .events = POLLIN };
	memcpy(entries + count + 1, wakers, SERVER_WAKERS * sizeof(*wakers));
	if (poll_ns(entries, count + 1 + SERVER_WAKERS, wait_ns) <= 0)
		return false;
	for (size_t i = 0; i < count; i++) {
		struct conversation *conversation = conversation_at(server, i);

		if (entries[i].revents & ~POLLOUT && conversation->state == CONVERSATION_IDLE)
			conversation->state = CONVERSATION_READY;
		if (entries[i].revents & (POLLHUP | POLLERR))
			client_hang_up(&conversation->client);
	}
	return entries[count].revents;
}

/* Returns whether any has been answered, or has begun something that the engine must take on. */
static bool resume_waiting(const struct server *server)
{
	bool moved = false;

	for (size_t i = 0; i < server->audience.count; i++) {
		struct conversation *conversation = conversation_at(server, i);
		uint64_t requests = conversation->requests;

		if (conversation->state >= CONVERSATION_WAITING)
			conversation_serve(conversation);
		moved |= conversation->requests != requests;
	}
	return moved;
}

void server_step(struct server *server, uint64_t wait_ns, const struct pollfd wakers[SERVER_WAKERS])
{
	if (resume_waiting(server))
		wait_ns = 0;
	write_all(server);

	bool knocking = wait_for_clients(server, wait_ns, wakers);

	for (size_t i = 0; i < server->audience.count; i++)
		if (conversation_at(server, i)->state == CONVERSATION_READY)
			conversation_serve(conversation_at(server, i));
	write_all(server);
	for (size_t i = server->audience.count; i--;) {
		if (!is_finished(conversation_at(server, i)))
			continue;
		detach_claims(server, server->audience.clients[i]);
		hand_over(server, server->audience.clients[i]);
		remove_client(server, i);
	}
	if (knocking)
		accept_client(server);
}

void server_send(struct server *server, const struct event *event)
{
	audience_send(&server->audience, event);
}

bool server_is_behind(const struct server *server)
{
	return audience_is_behind(&server->audience);
}

/* Closing with unread input would reset the connection, and the client would see an error. */
static void close_client(struct server *server, size_t index)
{
	struct conversation *conversation = conversation_at(server, index);
	int descriptor = conversation->client.descriptor;

	shutdown(descriptor, SHUT_RD);
	while (recv(descriptor, conversation->input, sizeof(conversation->input), 0) > 0)
		continue;
	remove_client(server, index);
}

static void write_last_bytes(struct server *server, bool (*hurry)(void))
{
	struct audience *audience = &server->audience;
	uint64_t last_progress = now_ns();

	while (audience->count) {
		struct pollfd entries[MOST_CLIENTS];
		size_t before = audience->queued, count = 0;

		for (size_t i = 0; i < audience->count; i++)
			client_write(audience->clients[i]);
		if (audience->queued < before && !hurry())
			last_progress = now_ns();
		for (size_t i = audience->count; i--;) {
			const struct client *client = audience->clients[i];
			uint64_t patience = client->subscription.wait && !hurry() ?
						    PATIENCE_WAITED_FOR_NS :
						    PATIENCE_NS;

			if (!client_backlog(client) || now_ns() - last_progress > patience)
				close_client(server, i);
			else
				entries[count++] =
					(struct pollfd){ client->descriptor, POLLOUT, 0 };
		}
		if (count)
			poll(entries, count, CLOSE_TICK_MS);
	}
}

void server_close(struct server *server, bool (*hurry)(void))
{
	if (!server)
		return;
	listener_close(&server->listener);
	for (size_t i = 0; i < server->audience.count; i++) {
		error_of(ERROR_INTERRUPTED, "vmm is ending");
		conversation_interrupt(conversation_at(server, i));
	}
	write_last_bytes(server, hurry);
	renderer_destroy(server->audience.json);
	buffer_free(&server->audience.lines);
	buffer_free(&server->audience.notifications);
	free(server);
}
