/* A connection to vmm's control socket. */
#pragma once

#include <json-c/json.h>

#include "vmm/base/buffer.h"

struct connection {
	int descriptor;
	struct buffer input;
	size_t used; /* of the input */
	/* Gets the params of each notification, also while a call waits for its reply. */
	void (*notify)(void *context, struct json_object *params);
	/* Called when all input is handed on. Its failure ends the call or the listening. */
	int (*before_wait)(void *context);
	void *context;
};

/* Start zeroed. */
int connection_open(struct connection *connection, const char *path);
void connection_close(struct connection *connection);

/* Takes over `params`, which may be NULL. The caller puts the result. */
struct json_object *connection_call(struct connection *connection, const char *method,
				    struct json_object *params);

/* Hands on one notification, or waits a moment for it. */
int connection_listen(struct connection *connection);
