#include "vmm/client/session.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/spec_json.h"
#include "vmm/base/error.h"

static void notify(void *context, struct json_object *params)
{
	struct session *session = context;
	const char *type = json_object_get_string(json_object_object_get(params, "type")) ?: "";

	session->take(session->context, type, params);
	session->summaries += !strcmp(type, "summary");
	session->ended |= !strcmp(type, "end");
}

static int before_wait(void *context)
{
	struct session *session = context;

	return session->before_wait(session->context);
}

static int call(struct session *session, const char *method, struct json_object *params)
{
	struct json_object *result = connection_call(session->connection, method, params);

	json_object_put(result);
	return result ? 0 : -1;
}

int session_subscribe(struct session *session, struct json_object *params)
{
	json_object_object_add(params, "tracers", json_object_new_string("own"));
	session->connection->notify = notify;
	session->connection->before_wait = before_wait;
	session->connection->context = session;
	return call(session, "events.subscribe", params);
}

/* vmm has another working folder than ours. */
static char *absolute_handler(const char *handler)
{
	char folder[PATH_MAX], *path;

	if (handler[0] == '/' || !getcwd(folder, sizeof(folder)) ||
	    asprintf(&path, "%s/%s", folder, handler) < 0)
		return duplicate(handler);
	return path;
}

struct json_object *session_attach(struct session *session, struct spec spec)
{
	AUTO_FREE char *handler = spec.handler ? absolute_handler(spec.handler) : NULL;

	if ((spec.handler && !handler) || vector_reserve(&session->ids, session->ids.count + 1))
		return NULL;
	spec.handler = handler;

	struct json_object *result =
		connection_call(session->connection, "tracer.attach", spec_to_json(&spec));

	if (result)
		session->ids.items[session->ids.count++] =
			json_object_get_int64(json_object_object_get(result, "id"));
	return result;
}

bool session_is_over(const struct session *session)
{
	return session->ended || session->summaries >= session->ids.count;
}

/* One that another client or its limit has ended meanwhile has sent its summary too. */
int session_detach(struct session *session)
{
	for (size_t i = 0; i < session->ids.count && !session_is_over(session); i++) {
		struct json_object *params = json_object_new_object();

		json_object_object_add(params, "id", json_object_new_int64(session->ids.items[i]));
		call(session, "tracer.detach", params);
	}
	return session_is_over(session) ? 0 : -1;
}

void session_free(struct session *session)
{
	free(session->ids.items);
}
