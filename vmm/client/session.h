/* A client's own tracers in a running vmm, from their attach to their summaries. */
#pragma once

#include "proto/spec.h"
#include "vmm/client/connection.h"

/* Start with the first four members set. */
struct session {
	struct connection *connection;
	/* Gets the params of each notification. `type` is "" for text that has none. */
	void (*take)(void *context, const char *type, struct json_object *params);
	int (*before_wait)(void *context); /* as the connection's */
	void *context;

	VECTOR(int64_t) ids;
	size_t summaries;
	bool ended; /* vmm has sent its last event */
};

/* Asks for the events of the tracers to come. Takes over `params`, which may name a format. */
int session_subscribe(struct session *session, struct json_object *params);

/* Returns the result of tracer.attach, which the caller puts. */
struct json_object *session_attach(struct session *session, struct spec spec);

bool session_is_over(const struct session *session);

/* Detaches the tracers that have not ended by themselves, and takes their last events. */
int session_detach(struct session *session);

void session_free(struct session *session);
