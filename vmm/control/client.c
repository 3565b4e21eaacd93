#include "vmm/control/client.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

void client_hang_up(struct client *client)
{
	*client->all_queued -= client_backlog(client);
	buffer_free(&client->queue);
	client->sent = 0;
	client->gone = true;
}

static void insert(struct client *client, size_t offset, const struct buffer *bytes)
{
	struct buffer *queue = &client->queue;

	if (client->gone || !bytes->size)
		return;
	if (bytes->failed || client_backlog(client) > QUEUE_MOST ||
	    !buffer_room(queue, bytes->size)) {
		client_hang_up(client);
		return;
	}
	offset = MIN(offset, queue->size);
	memmove(queue->data + offset + bytes->size, queue->data + offset, queue->size - offset);
	memcpy(queue->data + offset, bytes->data, bytes->size);
	queue->size += bytes->size;
	*client->all_queued += bytes->size;
}

void client_queue(struct client *client, const struct buffer *bytes)
{
	insert(client, SIZE_MAX, bytes);
}

void client_reserve_reply(struct client *client)
{
	client->reply_at = MIN(client->reply_at, client->queue.size);
}

void client_queue_reply(struct client *client, const struct buffer *bytes)
{
	insert(client, client->reply_at, bytes);
	client->reply_at = SIZE_MAX;
}

void client_write(struct client *client)
{
	while (client_has_output(client)) {
		ssize_t size = send(client->descriptor, client->queue.data + client->sent,
				    MIN(client->reply_at, client->queue.size) - client->sent,
				    MSG_NOSIGNAL);

		if (size < 0 && errno != EAGAIN)
			client_hang_up(client);
		if (size < 0)
			break;
		client->sent += size;
		*client->all_queued -= size;
	}
	if (client->sent <= client_backlog(client))
		return;
	buffer_consume(&client->queue, client->sent);
	if (client->reply_at != SIZE_MAX)
		client->reply_at -= client->sent;
	client->sent = 0;
	if (!client->queue.size && client->queue.capacity > QUEUE_WAIT)
		buffer_free(&client->queue);
}
