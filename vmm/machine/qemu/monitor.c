#include "vmm/machine/qemu/monitor.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/qemu/wire.h"

#define PATIENCE_SECONDS 60
#define QUEUE_RETRY (10 * NS_PER_MS)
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

uint64_t reply_hex_after(json_object *text, const char *label)
{
	const char *found = strstr(json_object_get_string(text) ?: "", label);

	return found ? strtoull(found + strlen(label), NULL, 16) : 0;
}

static void announce(struct monitor *monitor, json_object *message)
{
	const char *event = reply_text(message, "event");
	const char *posted = reply_text(message, "id");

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

static void keep_for_listener(struct monitor *monitor, json_object *message)
{
	if (vector_push(&monitor->undelivered, message))
		json_object_put(message);
}

static void take_greeting(struct monitor *monitor)
{
	static const char hello[] = "{\"execute\":\"qmp_capabilities\"}\n";

	monitor->greeted = true;
	if (monitor->seat)
		wire_send(monitor->fd, hello, strlen(hello), 0);
	if (monitor->hangups)
		keep_for_listener(monitor, json_tokener_parse("{\"event\":\"" MONITOR_BACK "\"}"));
}

/* On a shared socket, only a QEMU that will not greet us again has ended. */
static void take_hangup(struct monitor *monitor)
{
	if (!monitor->seat || !monitor->greeted) {
		monitor->closed = true;
		return;
	}
	file_close(&monitor->fd);
	monitor->input.size = 0;
	monitor->greeted = false;
	monitor->hangups++;
	keep_for_listener(monitor, json_tokener_parse("{\"event\":\"" MONITOR_AWAY "\"}"));
}

/* Says whether there is a connection to read from. */
static bool stay_connected(struct monitor *monitor, bool has_request)
{
	if (!monitor->closed && monitor->seat && monitor->fd < 0) {
		if (monitor->is_aloof && !has_request)
			return false;
		monitor->fd = seat_queue(monitor->seat);
		if (monitor->fd < 0 && errno == EAGAIN)
			return false;
		monitor->closed = monitor->fd < 0;
	}
	return !monitor->closed;
}

/* Takes in what has arrived. Returns the reply to the last request if that is among it. */
static json_object *take_messages(struct monitor *monitor, bool has_request)
{
	json_object *reply = NULL, *message;

	for (ssize_t got = 1; got && stay_connected(monitor, has_request);) {
		got = wire_take(monitor->fd, &monitor->input);
		monitor->closed |= monitor->input.size > LINE_LIMIT;
		while (next_message(&monitor->input, &message)) {
			if (reply_member(message, "QMP"))
				take_greeting(monitor);
			if (!reply && monitor->last_id &&
			    reply_number(message, "id") == monitor->last_id)
				reply = message;
			else
				keep_for_listener(monitor, message);
		}
		if (got < 0)
			take_hangup(monitor);
	}
	return reply;
}

/* False at the deadline. */
static bool await_input(const struct monitor *monitor, uint64_t deadline)
{
	if (monitor->fd >= 0)
		return wire_wait(monitor->fd, POLLIN, deadline);
	sleep_ns(QUEUE_RETRY);
	return now_ns() < deadline;
}

static void send_request(struct monitor *monitor, const char *request, uint64_t deadline)
{
	if (monitor->greeted || !monitor->seat)
		wire_send(monitor->fd, request, strlen(request), deadline);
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
		await_input(monitor, deadline);
	json_object_put(take_messages(monitor, false));
	deliver_and_unlock(monitor);
}

bool monitor_await_greeting(struct monitor *monitor, uint64_t deadline)
{
	while (!monitor->greeted && !monitor->closed && now_ns() < deadline)
		monitor_drain(monitor, deadline);
	return monitor->greeted;
}

/* Returns NULL also if the connection has changed, and then `request` has not been carried out. */
static json_object *exchange_once(struct monitor *monitor, const char *request, bool *changed)
{
	uint64_t deadline = now_ns() + PATIENCE_SECONDS * NS_PER_SECOND;
	uint64_t hangups = monitor->hangups;
	bool queued = monitor->seat && !monitor->greeted;
	json_object *reply = NULL;

	*changed = false;
	send_request(monitor, request, deadline);
	while (!reply && !*changed && !monitor->closed && await_input(monitor, deadline)) {
		reply = take_messages(monitor, true);
		*changed = monitor->hangups != hangups || (queued && monitor->greeted);
	}
	return reply;
}

static json_object *exchange_directly(struct monitor *monitor, const char *request)
{
	json_object *reply = NULL;

	for (bool changed = true; !reply && changed;)
		reply = exchange_once(monitor, request, &changed);
	if (reply)
		return reply;
	if (monitor->closed)
		error_of(ERROR_GUEST_GONE, "QEMU has closed its monitor");
	else if (monitor->seat && !monitor->greeted)
		error_set("another client has kept QEMU's monitor for %d s: end that one",
			  PATIENCE_SECONDS);
	else
		error_set("QEMU's monitor did not answer within %d s", PATIENCE_SECONDS);
	return NULL;
}

static json_object *exchange_by_relay(struct monitor *monitor, const char *request)
{
	AUTO_FREE char *text = monitor->relay->execute(monitor->relay, request);
	json_object *reply = text ? json_tokener_parse(text) : NULL;

	if (text && !reply)
		error_set("QEMU's reply is not JSON");
	json_object_put(take_messages(monitor, true));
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

static void post(struct monitor *monitor, const char *command, const char *arguments,
		 const char *id)
{
	char request[256];

	snprintf(request, sizeof(request), "{\"execute\":\"%s\",\"arguments\":%s,\"id\":\"%s\"}\n",
		 command, arguments, id);
	pthread_mutex_lock(&monitor->lock);
	send_request(monitor, request, 0);
	pthread_mutex_unlock(&monitor->lock);
}

void monitor_post(struct monitor *monitor, const char *command)
{
	post(monitor, command, "{}", command);
}

void monitor_post_human(struct monitor *monitor, const char *command)
{
	char arguments[96];

	snprintf(arguments, sizeof(arguments), "{\"command-line\":\"%s\"}", command);
	post(monitor, "human-monitor-command", arguments, command);
}

void monitor_close(struct monitor *monitor)
{
	/* First, so that a relay that is writing an event does not wait for us. */
	file_close(&monitor->fd);
	if (monitor->seat)
		seat_close(monitor->seat);
	free(monitor->seat);
	if (monitor->relay)
		monitor->relay->close(monitor->relay);
	buffer_free(&monitor->input);
	for (size_t i = 0; i < monitor->undelivered.count; i++)
		json_object_put(monitor->undelivered.items[i]);
	free((void *)monitor->undelivered.items);
	*monitor = (struct monitor){ .fd = -1, .closed = true };
}
