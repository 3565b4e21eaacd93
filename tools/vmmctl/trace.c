/* vmmctl trace. */
#include <signal.h>
#include <stdio.h>

#include "tools/vmmctl/command.h"
#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/client/session.h"

static volatile sig_atomic_t interrupted;

static void on_signal(int number)
{
	interrupted = 1;
}

/* A second Ctrl-C kills us, and vmm then detaches our tracers by itself. */
static void catch_signals(void)
{
	struct sigaction action = { .sa_handler = on_signal,
				    .sa_flags = SA_RESTART | (int)SA_RESETHAND };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
}

static void print_event(void *context, const char *type, struct json_object *params)
{
	const struct command *command = context;

	command_print(command->json ? params : json_object_object_get(params, "text"));
}

static int flush_events(void *context)
{
	fflush(stdout);
	return 0;
}

static int subscribe(const struct command *command, struct session *session)
{
	struct json_object *params = command_params(command);

	if (command->on_full)
		json_object_object_add(params, "on_full", json_object_new_string(command->on_full));
	if (command->rows)
		json_object_object_add(params, "rows", json_object_new_uint64(command->rows));
	if (command->wall_clock)
		json_object_object_add(params, "wall_clock", json_object_new_boolean(true));
	return session_subscribe(session, params);
}

static int attach(const struct command *command, struct session *session, struct spec spec)
{
	spec.keep = command->keep;

	struct json_object *result = session_attach(session, spec);

	if (!result)
		return -1;

	struct json_object *id = json_object_object_get(result, "id");
	int sites = json_object_get_int(json_object_object_get(result, "sites"));

	log_line("tracing %d %s as tracer %s", sites, sites == 1 ? "site" : "sites",
		 json_object_get_string(id));
	if (spec.keep)
		command_print(command->json ? result : id);
	json_object_put(result);
	return 0;
}

static int follow(const struct command *command, struct session *session)
{
	uint64_t began = now_ns();

	while (!session_is_over(session) && !interrupted && !ferror(stdout) &&
	       (!command->duration || now_ns() - began < command->duration))
		if (connection_listen(session->connection))
			return -1;
	return session_detach(session);
}

/* Tracers to be kept would outlast our failure, so they are taken back. */
static int undo(const struct command *command, struct session *session)
{
	AUTO_FREE char *text = duplicate(error_text());
	enum error_kind kind = error_kind();

	if (command->keep)
		session_detach(session);
	return error_of(kind, "%s", text ? text : "out of memory");
}

int command_trace(const struct command *command, struct connection *connection)
{
	__attribute__((cleanup(session_free))) struct session session = {
		.connection = connection,
		.take = print_event,
		.before_wait = flush_events,
		.context = (void *)command,
	};

	if (!command->keep && subscribe(command, &session))
		return -1;
	catch_signals();
	for (size_t i = 0; i < command->tracers.list.count; i++)
		if (attach(command, &session, command->tracers.list.items[i]))
			return undo(command, &session);
	return command->keep ? 0 : follow(command, &session);
}
