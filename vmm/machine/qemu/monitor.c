#include "vmm/machine/qemu/monitor.h"

#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/machine/file.h"
#include "vmm/machine/qemu/wire.h"

#define PATIENCE_SECONDS 60
#define LINE_LIMIT (16 << 20)

json_object *reply_member(json_object *object, const char *key)
{
	json_object *member = NULL;

	json_object_object_get_ex(object, key, &member);
	return member;
}

static json_object *typed_member(json_object *object, const char *key, enum json_type type)
{
	json_object *member = reply_member(object, key);

	return json_object_is_type(member, type) ? member : NULL;
}

const char *reply_text(json_object *object, const char *key)
{
	return json_object_get_string(typed_member(object, key, json_type_string)) ?: "";
}

int64_t reply_number(json_object *object, const char *key)
{
	return json_object_get_int64(typed_member(object, key, json_type_int));
}

bool reply_flag(json_object *object, const char *key)
{
	return json_object_get_boolean(typed_member(object, key, json_type_boolean));
}

size_t reply_length(json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static void announce(struct monitor *monitor, json_object *message)
{
	const char *event = reply_text(message, "event");
	const char *posted = reply_text(message, "id");

	monitor->greeted |= reply_member(message, "QMP") != NULL;
	if (monitor->listener && *event)
		monitor->listener(monitor->context, event, reply_member(message, "data"));
	else if (monitor->listener && *posted)
		monitor->listener(monitor->context, posted, reply_member(message, "return"));
}

/* A message ends a line, and with `pretty=on` has taken up several. Garbage is dropped by lines. */
static bool next_message(struct buffer *input, json_object **message)
{
	char *end = input->size ? memchr(input->data, '\n', input->size) : NULL;

	if (end && end - input->data <= 2 && input->data[0] == '{') {
		end = memmem(input->data, input->size, "\n}", 2);
		end = end ? memchr(end + 1, '\n', input->data + input->size - end - 1) : NULL;
	}
	if (!end)
		return false;
	*end = '\0';
	*message = json_tokener_parse(input->data);
	buffer_consume(input, end + 1 - input->data);
	return true;
}

/* Takes in what has arrived. Returns the reply to the last request if that is among it. */
static json_object *take_messages(struct monitor *monitor)
{
	json_object *reply = NULL, *message;
	ssize_t got;

	do {
		got = monitor->closed ? 0 : wire_take(monitor->fd, &monitor->input);
		monitor->closed |= got < 0 || monitor->input.size > LINE_LIMIT;
		while (next_message(&monitor->input, &message)) {
			if (!reply && monitor->last_id &&
			    reply_number(message, "id") == monitor->last_id)
				reply = message;
			else if (vector_push(&monitor->undelivered, message))
				json_object_put(message);
		}
	} while (got > 0);
	return reply;
}

/* Ends each turn at the socket. The listener must not use the monitor. */
static void deliver_and_unlock(struct monitor *monitor)
{
	if (monitor->undelivered.count && gettid() == getpid()) {
		for (size_t i = 0; i < monitor->undelivered.count; i++) {
			announce(monitor, monitor->undelivered.items[i]);
			json_object_put(monitor->undelivered.items[i]);
		}
		monitor->undelivered.count = 0;
	}
	pthread_mutex_unlock(&monitor->lock);
}

void monitor_drain(struct monitor *monitor, uint64_t deadline)
{
	pthread_mutex_lock(&monitor->lock);
	if (deadline && !monitor->closed && !monitor->undelivered.count)
		wire_wait(monitor->fd, POLLIN, deadline);
	json_object_put(take_messages(monitor));
	deliver_and_unlock(monitor);
}

bool monitor_await_greeting(struct monitor *monitor, uint64_t deadline)
{
	while (!monitor->greeted && !monitor->closed && now_ns() < deadline)
		monitor_drain(monitor, deadline);
	return monitor->greeted;
}

static json_object *exchange_directly(struct monitor *monitor, const char *request)
{
	uint64_t deadline = now_ns() + PATIENCE_SECONDS * NS_PER_SECOND;
	json_object *reply = NULL;

	wire_send(monitor->fd, request, strlen(request), deadline);
	while (!reply && !monitor->closed && wire_wait(monitor->fd, POLLIN, deadline))
		reply = take_messages(monitor);
	if (!reply && monitor->closed)
		error_of(ERROR_GUEST_GONE, "QEMU has closed its monitor");
	else if (!reply)
		error_set("QEMU's monitor did not answer within %d s", PATIENCE_SECONDS);
	return reply;
}

static json_object *exchange_by_relay(struct monitor *monitor, const char *request)
{
	AUTO_FREE char *text = monitor->relay->execute(monitor->relay, request);
	json_object *reply = text ? json_tokener_parse(text) : NULL;

	if (text && !reply)
		error_set("QEMU's reply is not JSON");
	json_object_put(take_messages(monitor));
	return reply;
}

json_object *monitor_query(struct monitor *monitor, const char *command, const char *arguments)
{
	AUTO_BUFFER request = { 0 };

	pthread_mutex_lock(&monitor->lock);
	buffer_printf(&request, "{\"execute\":\"%s\",\"arguments\":%s", command, arguments ?: "{}");
	if (!monitor->relay)
		buffer_printf(&request, ",\"id\":%" PRId64, ++monitor->last_id);
	buffer_puts(&request, "}\n");

	AUTO_REPLY *reply = monitor->relay ? exchange_by_relay(monitor, buffer_text(&request)) :
					     exchange_directly(monitor, buffer_text(&request));
	json_object *result = reply_member(reply, "return");

	deliver_and_unlock(monitor);
	if (reply && !result)
		error_set("QEMU refused '%s': %s", command,
			  reply_text(reply_member(reply, "error"), "desc"));
	return json_object_get(result);
}

int monitor_command(struct monitor *monitor, const char *command, const char *arguments)
{
	AUTO_REPLY *result = monitor_query(monitor, command, arguments);

	return result ? 0 : -1;
}

char *monitor_human(struct monitor *monitor, const char *format, ...)
{
	char line[512];
	va_list list;

	va_start(list, format);
	vsnprintf(line, sizeof(line), format, list);
	va_end(list);

	AUTO_REPLY *arguments = json_object_new_object();

	json_object_object_add(arguments, "command-line", json_object_new_string(line));

	AUTO_REPLY *result = monitor_query(monitor, "human-monitor-command",
					   json_object_to_json_string(arguments));

	return result ? duplicate(json_object_get_string(result)) : NULL;
}

void monitor_post(struct monitor *monitor, const char *command)
{
	char request[256];

	snprintf(request, sizeof(request), "{\"execute\":\"%s\",\"id\":\"%s\"}\n", command,
		 command);
	pthread_mutex_lock(&monitor->lock);
	wire_send(monitor->fd, request, strlen(request), 0);
	pthread_mutex_unlock(&monitor->lock);
}

void monitor_close(struct monitor *monitor)
{
	/* First, so that a relay that is writing an event does not wait for us. */
	file_close(&monitor->fd);
	if (monitor->relay)
		monitor->relay->close(monitor->relay);
	buffer_free(&monitor->input);
	for (size_t i = 0; i < monitor->undelivered.count; i++)
		json_object_put(monitor->undelivered.items[i]);
	free((void *)monitor->undelivered.items);
	*monitor = (struct monitor){ .fd = -1, .closed = true };
}
