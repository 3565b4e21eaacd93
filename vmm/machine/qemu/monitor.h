/*
 * QEMU's machine protocol, QMP, on a socket or through a relay such as libvirt. Any thread may ask,
 * but events are delivered to the main one alone, during any of its calls.
 */
#pragma once

#include <json-c/json.h>
#include <pthread.h>
#include <stdatomic.h>

#include "vmm/base/buffer.h"
#include "vmm/machine/qemu/seat.h"

/* Events of our own, on a shared socket. QEMU's between these two are lost. */
#define MONITOR_AWAY "exotrace-away"
#define MONITOR_BACK "exotrace-back"

struct monitor_relay {
	/* Returns the reply's text, to be freed. */
	char *(*execute)(struct monitor_relay *relay, const char *request);
	void (*close)(struct monitor_relay *relay);

	/* The domain as libvirt sees it: */
	char *uri;
	char uuid[40];
	bool (*was_stopped_unasked)(struct monitor_relay *relay); /* and is still paused */
	bool (*cannot_resume)(struct monitor_relay *relay); /* until a job has ended */
	int (*resume)(struct monitor_relay *relay);
};

struct monitor {
	int fd; /* gives one message on each line; with a relay, only events */
	struct monitor_relay *relay;
	struct seat
		*seat; /* the monitor's, if others use the socket too: then `fd` comes and goes */
	atomic_bool is_aloof; /* once it has lost the seat, it queues again only for a request */
	/* `data` may be NULL. */
	void (*listener)(void *context, const char *event, json_object *data);
	void *context;

	pthread_mutex_t lock; /* for the socket, and the next five */
	struct buffer input;
	int64_t last_id;
	VECTOR(json_object *) undelivered;
	bool greeted; /* on the present connection */
	uint64_t hangups;
	atomic_bool closed;
};

/* Says whether QEMU's greeting has come by the deadline. */
bool monitor_await_greeting(struct monitor *monitor, uint64_t deadline);

/* `arguments` is a JSON object's text, or NULL. The caller releases the result. */
json_object *monitor_query(struct monitor *monitor, const char *command, const char *arguments);
int monitor_command(struct monitor *monitor, const char *command, const char *arguments);

/* Runs a command of the human monitor, and returns its output, to be freed. */
char *monitor_human(struct monitor *monitor, const char *format, ...) PRINTF_LIKE(2, 3);

/*
 * These do not wait: the result arrives as an event that is named like the command, unless
 * MONITOR_AWAY comes first. Not with a relay.
 */
void monitor_post(struct monitor *monitor, const char *command);
void monitor_post_human(struct monitor *monitor, const char *command);

/* Delivers the events that have arrived, or that first arrive by the deadline. */
void monitor_drain(struct monitor *monitor, uint64_t deadline);
void monitor_close(struct monitor *monitor);

/* These take any object or NULL. What is missing or of another type is NULL, "", 0 or false. */
json_object *reply_member(json_object *object, const char *key);
const char *reply_text(json_object *object, const char *key);
int64_t reply_number(json_object *object, const char *key);
bool reply_flag(json_object *object, const char *key);
size_t reply_length(json_object *array);

/* The hexadecimal number behind `label` in what the human monitor has said, or 0. */
uint64_t reply_hex_after(json_object *text, const char *label);

static inline void reply_release(json_object **object)
{
	json_object_put(*object);
}

#define AUTO_REPLY __attribute__((cleanup(reply_release))) json_object
