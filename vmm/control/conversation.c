#include "vmm/control/conversation.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/control/methods.h"
#include "vmm/linux/sampler.h"

/* Per step, so that one client cannot keep the others or the rings waiting. */
#define TURNS 16
#define BATCH_MOST 1024
#define BATCH_REPLY_MOST (32 << 20)

struct conversation *conversation_create(int descriptor, struct served *served,
					 struct audience *audience)
{
	struct conversation *conversation = allocate(1, sizeof(*conversation));

	if (!conversation)
		return NULL;
	conversation->client.descriptor = descriptor;
	conversation->client.reply_at = SIZE_MAX;
	conversation->client.all_queued = &audience->queued;
	conversation->state = CONVERSATION_READY;
	conversation->served = served;
	conversation->audience = audience;
	return conversation;
}

/* False when there is nothing to read just now. */
static bool read_input(struct conversation *conversation)
{
	if (conversation->input_used == conversation->input_size) {
		if (conversation->input_ended)
			return false;

		ssize_t size = recv(conversation->client.descriptor, conversation->input,
				    sizeof(conversation->input), 0);

		if (size < 0 && errno == EAGAIN)
			return false;
		/* The end of the stream also ends a last line that has no newline. */
		if (size <= 0) {
			conversation->input_ended = true;
			conversation->input[0] = '\n';
			size = 1;
		}
		conversation->input_size = size;
		conversation->input_used = 0;
	}
	conversation->input_used +=
		framer_feed(&conversation->framer, conversation->input + conversation->input_used,
			    conversation->input_size - conversation->input_used);
	return true;
}

static bool is_batch(const struct conversation *conversation)
{
	return json_object_is_type(conversation->message, json_type_array);
}

static size_t request_count(const struct conversation *conversation)
{
	return is_batch(conversation) ? json_object_array_length(conversation->message) : 1;
}

static enum fault read_request(const struct conversation *conversation, struct request *out)
{
	struct json_object *message = conversation->message;

	if (is_batch(conversation))
		message = json_object_array_get_idx(message, conversation->answered);
	return request_read(message, out);
}

static void take_message(struct conversation *conversation)
{
	enum fault fault = framer_take(&conversation->framer, &conversation->message);
	AUTO_BUFFER reply = { 0 };

	if (!fault && (!request_count(conversation) || request_count(conversation) > BATCH_MOST)) {
		error_of(ERROR_USAGE, "a batch holds from 1 to %d requests", BATCH_MOST);
		fault = FAULT_REQUEST;
	}
	conversation->has_message = !fault;
	conversation->answered = 0;
	if (!fault)
		return;
	reply_fault(&reply, NULL, fault);
	buffer_putc(&reply, '\n');
	client_queue(&conversation->client, &reply);
	json_object_put(conversation->message);
	conversation->message = NULL;
}

static void end_message(struct conversation *conversation)
{
	AUTO_BUFFER array = { 0 };

	if (is_batch(conversation) && conversation->replies.size) {
		append_array(&array, &conversation->replies);
		buffer_putc(&array, '\n');
	}
	client_queue_reply(&conversation->client,
			   is_batch(conversation) ? &array : &conversation->replies);
	buffer_free(&conversation->replies);
	json_object_put(conversation->message);
	conversation->message = NULL;
	conversation->has_message = false;
}

static void end_request(struct conversation *conversation, const struct request *request,
			enum fault fault, const struct buffer *result)
{
	struct buffer *replies = &conversation->replies;

	if (request->wants_reply || fault == FAULT_TOO_LARGE) {
		if (fault)
			reply_fault(replies, request->id, fault);
		else
			reply_result(replies, request->id, result);
		buffer_putc(replies, '\n');
	}
	if (conversation->method)
		invocation_free(&conversation->call);
	conversation->method = NULL;
	conversation->requests++;
	if (++conversation->answered == request_count(conversation))
		end_message(conversation);
}

/* Leaves `method` NULL for one that is deferred. */
static enum fault begin_request(struct conversation *conversation, const struct request *request)
{
	const struct method *method = method_find(request->method);

	if (!method)
		return FAULT_METHOD;
	if (method_level(method) > conversation->served->level)
		return FAULT_NONE;
	conversation->method = method;
	conversation->requests++;
	conversation->call =
		(struct invocation){ conversation->served, conversation->audience,
				     &conversation->client, .params = request->params };
	return method_prepare(method, &conversation->call) ? FAULT_CALL : FAULT_NONE;
}

/* Returns whether it has been answered. Otherwise it has set the state. */
static bool serve_request(struct conversation *conversation)
{
	struct request request;
	enum fault fault = read_request(conversation, &request);
	AUTO_BUFFER result = { 0 };

	if (conversation->replies.size > BATCH_REPLY_MOST) {
		error_of(ERROR_USAGE,
			 "the replies to this batch are too large; send the rest separately");
		fault = FAULT_TOO_LARGE;
	}
	if (!fault && !conversation->method)
		fault = begin_request(conversation, &request);
	if (!fault && !conversation->method) {
		conversation->state = CONVERSATION_DEFERRED;
		return false;
	}

	int progress = fault ? 0 : method_serve(conversation->method, &conversation->call, &result);

	if (progress > 0) {
		conversation->state =
			progress == PROGRESS_MORE ? CONVERSATION_READY : CONVERSATION_WAITING;
		return false;
	}
	end_request(conversation, &request, progress ? FAULT_CALL : fault, &result);
	return true;
}

void conversation_serve(struct conversation *conversation)
{
	conversation->state = CONVERSATION_READY;
	for (int turn = 0; turn < TURNS; turn++) {
		while (conversation->has_message)
			if (!serve_request(conversation))
				return;
		if (client_backlog(&conversation->client) >= QUEUE_NO_REQUESTS)
			return;
		if (conversation->client.is_launcher || !read_input(conversation)) {
			conversation->state = CONVERSATION_IDLE;
			return;
		}
		if (conversation->framer.complete)
			take_message(conversation);
	}
}

void conversation_interrupt(struct conversation *conversation)
{
	struct request request;

	while (conversation->has_message)
		end_request(conversation, &request,
			    read_request(conversation, &request) ?: FAULT_CALL, NULL);
}

void conversation_destroy(struct conversation *conversation)
{
	struct client *client = &conversation->client;

	client_hang_up(client);
	audience_subscribe(conversation->audience, client, (struct subscription){ 0 });
	close(client->descriptor);
	buffer_free(&conversation->framer.line);
	free(client->claims.items);
	sampler_close(client->sampler);
	free(conversation);
}
