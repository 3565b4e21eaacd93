/* The methods that attach, detach and describe tracers. */
#include <inttypes.h>
#include <stdio.h>

#include "proto/spec_json.h"
#include "vmm/base/error.h"
#include "vmm/control/collect.h"
#include "vmm/control/internal.h"
#include "vmm/control/tracer_check.h"

const struct tracer_info *tracers_find(struct engine *engine, int64_t id)
{
	size_t count;
	const struct tracer_info *const *tracers = engine_tracers(engine, &count);

	for (size_t i = 0; i < count; i++)
		if (tracers[i]->id == id)
			return tracers[i];
	error_of(ERROR_NOT_FOUND, "no tracer %" PRId64 " is attached", id);
	return NULL;
}

static void render_into_result(void *context, const struct event *event)
{
	struct invocation *call = context;
	struct renderer *renderer = renderer_create(call->style);

	if (!renderer) {
		call->result.failed = true;
		return;
	}
	render_event(renderer, &call->result, event);
	renderer_destroy(renderer);
}

static void drop_claim(struct client *client, unsigned int tracer)
{
	for (size_t i = 0; i < client->claims.count; i++)
		if (client->claims.items[i].tracer == tracer)
			client->claims.items[i] = client->claims.items[--client->claims.count];
}

void tracers_observe(struct server *server, const struct event *event)
{
	struct invocation *detaching = server->detaching;
	bool asked = detaching && detaching->tracer == event->tracer->id;

	if (event->type == EVENT_AGGREGATE) {
		if (asked && detaching->client)
			render_into_result(detaching, event);
		return;
	}
	for (size_t i = 0; i < server->client_count; i++)
		drop_claim(server->clients[i], event->tracer->id);
	if (!asked)
		server->ended[server->ended_count++ % ENDED_TRACERS] = event->tracer;
}

static char *real_handler_path(const char *handler)
{
	AUTO_FREE char *file = tracer_handler_file(handler);

	return file ? realpath(file, NULL) : NULL;
}

/* What gets loaded is always a name from the command line, never the client's. */
static int admit_handler(const struct server_target *target, struct spec *spec)
{
	AUTO_FREE char *asked = real_handler_path(spec->handler);

	for (size_t i = 0; asked && i < target->handler_count; i++) {
		const char *known = target->handlers[i];
		AUTO_FREE char *path = real_handler_path(known);
		char *handler;

		if (!path || strcmp(path, asked) != 0)
			continue;
		if (asprintf(&handler, "%.*s%s", (int)tracer_handler_length(known), known,
			     spec->handler + tracer_handler_length(spec->handler)) < 0)
			return error_set("out of memory");
		free(spec->handler);
		spec->handler = handler;
		return 0;
	}
	return error_of(
		ERROR_DENIED,
		"the socket loads only handlers that vmm was started with: give vmm --handler %.*s",
		(int)tracer_handler_length(spec->handler), spec->handler);
}

static int attach(struct invocation *call, const struct spec *spec)
{
	struct server *server = call->server;
	struct client *client = call->client;
	size_t count;
	const struct tracer_info *const *tracers = engine_tracers(call->target->engine, &count);

	if (vector_reserve(&client->claims, client->claims.count + 1))
		return -1;
	client_reserve_reply(client);
	server->attaching = client;
	server->newest_tracer = count ? tracers[count - 1]->id : 0;

	const struct tracer_info *tracer = engine_attach(call->target->engine, spec);

	server->attaching = NULL;
	if (!tracer)
		return -1;
	client->claims.items[client->claims.count++] = (struct claim){ tracer->id, spec->keep };
	buffer_printf(&call->result, "{\"id\":%u,\"sites\":%zu}", tracer->id, tracer->sites);
	outputs_tracers(call->target->outputs, &tracer, 1);
	return 0;
}

int method_tracer_attach(struct invocation *call)
{
	__attribute__((cleanup(spec_free))) struct spec spec = { 0 };
	struct spec_problem problem = { 0 };

	if (!spec_from_json(&spec, call->params, &problem))
		return error_of(ERROR_USAGE, "%s", problem.text);
	if (tracer_check(&spec, call->target->allow_writes) ||
	    (spec.handler && admit_handler(call->target, &spec)))
		return -1;
	if (call->target->panicked)
		return error_of(ERROR_UNSUPPORTED,
				"the guest has panicked and calls nothing any more");
	return attach(call, &spec);
}

static const struct tracer_info *take_ended(struct server *server, int64_t id)
{
	for (size_t i = 0; i < ENDED_TRACERS; i++) {
		const struct tracer_info *tracer = server->ended[i];

		if (tracer && tracer->id == id) {
			server->ended[i] = NULL;
			return tracer;
		}
	}
	return NULL;
}

/* `call->result` holds the tracer's table, which a client that did not subscribe would lose. */
static void add_summary(struct invocation *call, const struct tracer_info *tracer)
{
	struct event summary = { .type = EVENT_SUMMARY, .tracer = tracer };
	AUTO_BUFFER rows = { 0 };

	if (call->style == STYLE_JSON) {
		rows = call->result;
		call->result = (struct buffer){ 0 };
	}
	render_into_result(call, &summary);
	if (call->style != STYLE_JSON || call->result.failed)
		return;
	call->result.size -= strlen("}\n");
	if (rows.size) {
		buffer_puts(&call->result, ",\"aggregates\":");
		append_array(&call->result, &rows);
	}
	buffer_putc(&call->result, '}');
}

int method_tracer_detach(struct invocation *call)
{
	struct engine *engine = call->target->engine;
	struct json_object *id;

	if (invocation_param(call, "id", json_type_int, true, &id))
		return -1;

	const struct tracer_info *tracer = tracers_find(engine, json_object_get_int64(id));

	if (tracer) {
		call->tracer = tracer->id;
		call->server->detaching = call;
		tracer = engine_detach(engine, call->tracer);
		call->server->detaching = NULL;
	} else {
		tracer = take_ended(call->server, json_object_get_int64(id));
	}
	if (!tracer)
		return -1;
	add_summary(call, tracer);
	return 0;
}

/* So that the answer covers every call that the guest made before the question. */
static void catch_up(struct invocation *call)
{
	if (!server_is_behind(call->server))
		engine_flush(call->target->engine);
}

int method_tracer_list(struct invocation *call)
{
	size_t count;

	catch_up(call);

	const struct tracer_info *const *tracers = engine_tracers(call->target->engine, &count);

	for (size_t i = 0; i < count; i++)
		render_tracer(&call->result, call->style, tracers[i]);
	return 0;
}

int method_tracer_read(struct invocation *call)
{
	struct event_sink sink = { render_into_result, call };
	struct json_object *id;

	if (invocation_param(call, "id", json_type_int, true, &id))
		return -1;
	catch_up(call);

	const struct tracer_info *tracer =
		tracers_find(call->target->engine, json_object_get_int64(id));

	if (!tracer)
		return -1;
	if (!tracer->aggregates)
		return error_of(
			ERROR_USAGE,
			"tracer %u lists its calls and has no table: subscribe to its events",
			tracer->id);
	return engine_read(call->target->engine, tracer->id, &sink);
}

int method_functions_list(struct invocation *call)
{
	__attribute__((cleanup(spec_free))) struct spec spec = { 0 };
	struct spec_problem problem = { .keys = true };
	struct json_object *pattern, *strict;
	const char *unmatched;

	if (invocation_param(call, "pattern", json_type_string, false, &pattern) ||
	    invocation_param(call, "strict", json_type_boolean, false, &strict) ||
	    !invocation_kernel(call))
		return -1;
	if (!spec_set(&spec, spec_fields, pattern ? json_object_get_string(pattern) : "*",
		      &problem))
		return error_of(ERROR_USAGE, "pattern takes a glob such as vfs_*: %s",
				problem.text);
	if (collect_functions(&call->result, call->target->engine, &spec.functions, call->style,
			      &unmatched))
		return -1;
	if (unmatched && json_object_get_boolean(strict))
		return engine_explain_unmatched(call->target->engine, unmatched);
	return 0;
}

static void add_ids(struct buffer *out, const struct callsite_info *site)
{
	for (size_t i = 0; i < site->tracer_count; i++)
		buffer_printf(out, "%s%u", i ? "," : "", site->tracers[i]);
}

static void add_callsite_json(void *context, const struct callsite_info *site)
{
	struct invocation *call = context;
	struct buffer *out = &call->result;

	buffer_puts(out, "{\"fn\":");
	invocation_string(call, site->function->name);
	if (site->function->module) {
		buffer_puts(out, ",\"module\":");
		invocation_string(call, site->function->module);
	}
	buffer_printf(out, ",\"address\":\"0x%" PRIx64 "\",\"tracers\":[", site->function->address);
	add_ids(out, site);
	buffer_printf(out, "],\"path\":\"%s\",\"shared\":%s}\n", site->path,
		      site->shared ? "true" : "false");
}

static void add_callsite_text(void *context, const struct callsite_info *site)
{
	struct invocation *call = context;
	struct buffer *out = &call->result;

	buffer_printf(out, "%016" PRIx64 " %-9s ", site->function->address, site->path);
	if (site->function->module) {
		invocation_string(call, site->function->module);
		buffer_putc(out, ':');
	}
	invocation_string(call, site->function->name);
	buffer_puts(out, site->tracer_count == 1 ? "  tracer " : "  tracers ");
	add_ids(out, site);
	buffer_puts(out, site->shared ? "  shared with the guest's ftrace\n" : "\n");
}

int method_callsites_list(struct invocation *call)
{
	engine_each_callsite(call->target->engine,
			     call->style == STYLE_JSON ? add_callsite_json : add_callsite_text,
			     call);
	return 0;
}
