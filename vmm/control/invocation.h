/*
 * One request being served. A method fills `result`; one that gives an array puts one item on each
 * line. It may wait, and is then called again, with the same invocation, after each step.
 */
#pragma once

#include <json-c/json.h>

#include "vmm/control/audience.h"
#include "vmm/control/served.h"

struct invocation {
	struct served *served;
	struct audience *audience;
	struct client *client;
	struct json_object *params; /* may be NULL */
	enum style style;
	struct buffer result; /* JSON, or text if that is the style; empty stands for {} */
	struct listing *listing; /* that fills the result */
	bool is_sampling;
	uint64_t kernel_found_at; /* tells the listing's kernel from a later one */
};

/* Fails for another type. An absent parameter that is not `required` is NULL. */
int invocation_param(const struct invocation *call, const char *key, enum json_type type,
		     bool required, struct json_object **out);

/* The kernel with its modules up to date, or NULL with the error set. */
struct kernel *invocation_kernel(const struct invocation *call);

/* NULL, with the error set, if no such tracer is attached. */
const struct tracer_info *invocation_tracer(const struct invocation *call, int64_t id);

/* Appends a string in the call's style. */
void invocation_string(struct invocation *call, const char *text);
void invocation_free(struct invocation *call);

/* Appends the JSON objects on these lines as one array. */
void append_array(struct buffer *out, const struct buffer *lines);
