/* One connection's way in: its messages, answered in order. */
#pragma once

#include "vmm/control/invocation.h"
#include "vmm/control/request.h"

enum conversation_state {
	CONVERSATION_IDLE, /* it has said nothing more */
	CONVERSATION_READY, /* there may be work to do at once */
	CONVERSATION_WAITING, /* a method waits for the guest */
	CONVERSATION_DEFERRED, /* a method is not served in this phase of the run */
};

struct conversation {
	struct client client;
	enum conversation_state state;
	struct served *served;
	struct audience *audience;

	char input[4096];
	size_t input_size;
	size_t input_used;
	bool input_ended;
	struct framer framer;
	uint64_t requests; /* rises when one begins, and when it ends */

	/* The message that is being answered: */
	bool has_message;
	struct json_object *message; /* a request or a batch; JSON's null is NULL */
	size_t answered; /* of its requests */
	struct buffer replies; /* to those, one on each line */
	const struct method *method; /* of the next one, once that has begun */
	struct invocation call;
};

struct conversation *conversation_create(int descriptor, struct served *served,
					 struct audience *audience);

/* Reads and answers some requests, and sets `state`. */
void conversation_serve(struct conversation *conversation);

/* Answers a message that has been begun, with the present error for each request that is left. */
void conversation_interrupt(struct conversation *conversation);
void conversation_destroy(struct conversation *conversation);
