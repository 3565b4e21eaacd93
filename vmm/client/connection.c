#include "vmm/client/connection.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "vmm/base/error.h"

#define READ_SIZE (64 << 10)
#define LISTEN_MS 200
#define DEEPEST 256

int connection_open(struct connection *connection, const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	connection->descriptor = -1;
	if (strlen(path) >= sizeof(address.sun_path))
		return error_of(ERROR_USAGE, "the socket's path %s is longer than %zu bytes", path,
				sizeof(address.sun_path) - 1);
	memcpy(address.sun_path, path, strlen(path));
	connection->descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (connection->descriptor >= 0 &&
	    !connect(connection->descriptor, (struct sockaddr *)&address, sizeof(address)))
		return 0;
	return error_set("cannot connect to %s: %s (%s)", path, strerror(errno),
			 errno == EACCES ? "only the user who started vmm may" :
					   "is a vmm running with this --socket?");
}

void connection_close(struct connection *connection)
{
	if (connection->descriptor >= 0)
		close(connection->descriptor);
	buffer_free(&connection->input);
}

static int read_more(struct connection *connection)
{
	struct buffer *input = &connection->input;

	buffer_consume(input, connection->used);
	connection->used = 0;
	if (connection->before_wait && connection->before_wait(connection->context))
		return -1;
	if (poll(&(struct pollfd){ connection->descriptor, POLLIN, 0 }, 1, LISTEN_MS) <= 0)
		return 0;

	char *room = buffer_room(input, READ_SIZE);
	ssize_t size = room ? read(connection->descriptor, room, READ_SIZE) : -1;

	if (size <= 0)
		return error_of(ERROR_GUEST_GONE, "vmm closed the connection");
	input->size += size;
	return 0;
}

/* `reply` stays NULL if nothing came, or only a notification. */
static int receive(struct connection *connection, struct json_object **reply)
{
	size_t left = connection->input.size - connection->used;
	char *line = left ? connection->input.data + connection->used : NULL;
	char *end = line ? memchr(line, '\n', left) : NULL;

	*reply = NULL;
	if (!end)
		return read_more(connection);
	*end = '\0';
	connection->used += end + 1 - line;

	struct json_tokener *tokener = json_tokener_new_ex(DEEPEST);
	struct json_object *message = tokener ? json_tokener_parse_ex(tokener, line, -1) : NULL;

	if (tokener)
		json_tokener_free(tokener);
	if (!json_object_object_get(message, "jsonrpc")) {
		json_object_put(message);
		return error_set("this is not the --socket of a vmm: it said '%.60s'", line);
	}
	if (!json_object_object_get(message, "method")) {
		*reply = message;
		return 0;
	}
	if (connection->notify)
		connection->notify(connection->context, json_object_object_get(message, "params"));
	json_object_put(message);
	return 0;
}

int connection_listen(struct connection *connection)
{
	struct json_object *reply;
	int result = receive(connection, &reply);

	json_object_put(reply);
	return result;
}

/* A failure shows when the reply is read: vmm may have said why before it closed. */
static void send_request(struct connection *connection, const char *method,
			 struct json_object *params)
{
	AUTO_BUFFER line = { 0 };
	ssize_t size = 0;

	buffer_printf(&line, "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"%s\",\"params\":%s}\n",
		      method, params ? json_object_to_json_string(params) : "{}");
	json_object_put(params);
	for (size_t sent = 0; sent < line.size && size >= 0; sent += size)
		size = send(connection->descriptor, line.data + sent, line.size - sent,
			    MSG_NOSIGNAL);
}

static enum error_kind kind_of(const char *name)
{
	if (!strcmp(name, "invalid_params"))
		return ERROR_USAGE;
	if (!strcmp(name, "denied"))
		return ERROR_DENIED;
	return !strcmp(name, "busy") ? ERROR_BUSY : ERROR_FAILED;
}

static void record_error(struct json_object *error)
{
	const char *message = json_object_get_string(json_object_object_get(error, "message"));
	const char *kind = json_object_get_string(
		json_object_object_get(json_object_object_get(error, "data"), "kind"));

	error_of(kind_of(kind ?: ""), "%s", message ? message : "vmm gave no result");
}

struct json_object *connection_call(struct connection *connection, const char *method,
				    struct json_object *params)
{
	struct json_object *reply = NULL;

	send_request(connection, method, params);
	while (!reply)
		if (receive(connection, &reply))
			return NULL;

	struct json_object *result = json_object_get(json_object_object_get(reply, "result"));

	if (!result)
		record_error(json_object_object_get(reply, "error"));
	json_object_put(reply);
	return result;
}
