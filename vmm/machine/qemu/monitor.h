/*
 * QEMU's machine protocol, QMP, on a socket or through a relay such as libvirt. Any thread may ask,
 * but events are delivered to the main one alone, during any of its calls.
 */
#pragma once

#include <json-c/json.h>
#include <pthread.h>
#include <stdatomic.h>

#include "vmm/base/buffer.h"

struct monitor_relay {
	/* Returns the reply's text, to be freed. */
	char *(*execute)(struct monitor_relay *relay, const char *request);
	void (*close)(struct monitor_relay *relay);
};

struct monitor {
	int fd; /* gives one message on each line; with a relay, only events */
	struct monitor_relay *relay;
	/* `data` may be NULL. */
	void (*listener)(void *context, const char *event, json_object *data);
	void *context;

	pthread_mutex_t lock; /* for the socket, and the next three */
	struct buffer input;
	int64_t last_id;
	VECTOR(json_object *) undelivered;
	bool greeted;
	atomic_bool closed;
};

/* Says whether QEMU's greeting has come by the deadline. */
bool monitor_await_greeting(struct monitor *monitor, uint64_t deadline);

/* `arguments` is a JSON object's text, or NULL. The caller releases the result. */
json_object *monitor_query(struct monitor *monitor, const char *command, const char *arguments);
int monitor_command(struct monitor *monitor, const char *command, const char *arguments);

/* Runs a command of the human monitor, and returns its output, to be freed. */
char *monitor_human(struct monitor *monitor, const char *format, ...) PRINTF_LIKE(2, 3);

/* Does not wait: the result arrives as an event with the command's name. Not with a relay. */
void monitor_post(struct monitor *monitor, const char *command);

/* Delivers the events that have arrived, or that first arrive by the deadline. */
void monitor_drain(struct monitor *monitor, uint64_t deadline);
void monitor_close(struct monitor *monitor);

/* These take any object or NULL. What is missing or of another type is NULL, "", 0 or false. */
json_object *reply_member(json_object *object, const char *key);
const char *reply_text(json_object *object, const char *key);
int64_t reply_number(json_object *object, const char *key);
bool reply_flag(json_object *object, const char *key);
size_t reply_length(json_object *array);

static inline void reply_release(json_object **object)
{
	json_object_put(*object);
}

#define AUTO_REPLY __attribute__((cleanup(reply_release))) json_object
