#include "vmm/control/methods_tracer.h"

#include <inttypes.h>
#include <stdio.h>

#include "proto/spec_json.h"
#include "vmm/base/error.h"
#include "vmm/base/flags.h"
#include "vmm/trace/tracer_check.h"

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

static char *real_handler_path(const char *handler)
{
	AUTO_FREE char *file = tracer_handler_file(handler);

	return file ? realpath(file, NULL) : NULL;
}

/* What gets loaded is always a name from the command line, never the client's. */
static int admit_handler(const struct served *served, struct spec *spec)
{
	AUTO_FREE char *asked = real_handler_path(spec->handler);

	for (size_t i = 0; asked && i < served->handler_count; i++) {
		const char *known = served->handlers[i];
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

static int begin_attach(struct invocation *call)
{
	__attribute__((cleanup(spec_free))) struct spec spec = { 0 };
	struct spec_problem problem = { 0 };
	struct client *client = call->client;

	if (!spec_from_json(&spec, call->params, &problem))
		return error_of(ERROR_USAGE, "%s", problem.text);
	if (spec.handler && admit_handler(call->served, &spec))
		return -1;
	if (call->served->target->machine->dump)
		return error_of(ERROR_UNSUPPORTED, "a dump can only be read");
	if (call->served->panicked)
		return error_of(ERROR_UNSUPPORTED,
				"the guest has panicked and calls nothing any more");
	if (vector_reserve(&client->claims, client->claims.count + 1))
		return -1;
	client_reserve_reply(client);
	client->attaching = engine_attach(call->served->engine, &spec);
	return client->attaching ? PROGRESS_WAITING : -1;
}

int method_tracer_attach(struct invocation *call)
{
	struct client *client = call->client;
	const struct tracer_info *tracer = client->attaching;
	int progress = tracer ? engine_await(call->served->engine, tracer) : begin_attach(call);

	if (progress || !tracer)
		return progress;
	client->claims.items[client->claims.count++] =
		(struct claim){ .tracer = tracer->id, .keep = tracer->spec.keep };
	buffer_printf(&call->result, "{\"id\":%u,\"sites\":%zu}", tracer->id, tracer->sites);
	outputs_tracers(call->served->outputs, &tracer, 1);
	return 0;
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

static int begin_detach(struct invocation *call)
{
	struct json_object *id;

	if (invocation_param(call, "id", json_type_int, true, &id))
		return -1;

	const struct tracer_info *tracer = invocation_tracer(call, json_object_get_int64(id));

	call->client->table_sink = (struct event_sink){ render_into_result, call };
	call->client->detaching =
		tracer ? engine_detach(call->served->engine, tracer->id) :
			 audience_take_ended(call->audience, json_object_get_int64(id));
	return call->client->detaching ? 0 : -1;
}

int method_tracer_detach(struct invocation *call)
{
	int progress = call->client->detaching ? 0 : begin_detach(call);

	progress = progress ?: engine_await(call->served->engine, call->client->detaching);
	if (!progress)
		add_summary(call, call->client->detaching);
	return progress;
}

/* So that the answer covers every call that the guest made before the question. */
static void catch_up(struct invocation *call)
{
	if (!audience_is_behind(call->audience))
		engine_flush(call->served->engine);
}

int method_tracer_list(struct invocation *call)
{
	size_t count;

	catch_up(call);

	const struct tracer_info *const *tracers = engine_tracers(call->served->engine, &count);

	for (size_t i = 0; i < count; i++)
		render_tracer(&call->result, call->style, tracers[i]);
	return 0;
}

int method_events_header(struct invocation *call)
{
	const struct served *served = call->served;
	const struct client *client = call->client;
	const struct kernel *kernel = invocation_kernel(call);
	AUTO_FREE const struct tracer_info **own =
		(const struct tracer_info **)allocate(client->claims.count + 1, sizeof(*own));
	struct event start = { .type = EVENT_START,
			       .ts = engine_now(served->engine),
			       .kernel = kernel,
			       .depth = -1,
			       .tracers = own,
			       .cpus = served->target->machine->cpus };

	if (!kernel || !own)
		return -1;
	for (size_t i = 0; i < client->claims.count; i++) {
		own[start.tracer_count] = invocation_tracer(call, client->claims.items[i].tracer);
		start.tracer_count += own[start.tracer_count] != NULL;
	}
	render_into_result(call, &start);
	call->result.size -= call->result.failed ? 0 : strlen("\n");
	return 0;
}

int method_tracer_read(struct invocation *call)
{
	struct event_sink sink = { render_into_result, call };
	struct json_object *id;

	if (invocation_param(call, "id", json_type_int, true, &id))
		return -1;
	catch_up(call);

	const struct tracer_info *tracer = invocation_tracer(call, json_object_get_int64(id));

	if (!tracer)
		return -1;
	if (!tracer->aggregates)
		return error_of(
			ERROR_USAGE,
			"tracer %u lists its calls and has no table: subscribe to its events",
			tracer->id);
	return engine_read(call->served->engine, tracer->id, &sink);
}

static void add_function(void *context, const struct function *function)
{
	struct invocation *call = context;

	render_function(&call->result, call->style, function);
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

	int progress =
		engine_each_function(call->served->engine, &spec.functions,
				     &(struct function_sink){ add_function, call }, &unmatched);

	if (!progress && unmatched && json_object_get_boolean(strict))
		return engine_explain_unmatched(call->served->engine, unmatched);
	return progress;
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
	engine_each_callsite(call->served->engine,
			     call->style == STYLE_JSON ? add_callsite_json : add_callsite_text,
			     call);
	return 0;
}

static int read_scope(struct invocation *call, struct subscription *subscription)
{
	struct json_object *tracers = json_object_object_get(call->params, "tracers");

	subscription->scope = tracers ? SCOPE_LISTED : SCOPE_ALL;
	if (!tracers)
		return 0;
	if (json_object_is_type(tracers, json_type_string) &&
	    !strcmp(json_object_get_string(tracers), "own")) {
		subscription->scope = SCOPE_OWN;
		return 0;
	}
	if (!json_object_is_type(tracers, json_type_array))
		return error_of(ERROR_USAGE, "tracers takes an array of ids, or \"own\"");
	for (size_t i = 0; i < json_object_array_length(tracers); i++) {
		struct json_object *id = json_object_array_get_idx(tracers, i);

		if (!json_object_is_type(id, json_type_int))
			return error_of(ERROR_USAGE, "tracers takes ids, which are whole numbers");
		if (!invocation_tracer(call, json_object_get_int64(id)) ||
		    vector_push(&subscription->tracers, json_object_get_int64(id)))
			return -1;
	}
	return 0;
}

static int read_on_full(struct invocation *call, struct subscription *subscription)
{
	struct json_object *on_full;

	if (invocation_param(call, "on_full", json_type_string, false, &on_full))
		return -1;

	int choice =
		on_full ? flags_choice("on_full", json_object_get_string(on_full), "drop|wait") : 0;

	if (choice < 0)
		return -1;
	subscription->wait = choice;
	if (subscription->wait && !call->served->target->machine->launched)
		return error_of(
			ERROR_DENIED,
			"on_full: wait would let a client hold up a guest that vmm did not launch");
	return 0;
}

static int read_text_options(struct invocation *call, struct text_options *out)
{
	struct json_object *rows, *wall_clock;

	if (invocation_param(call, "rows", json_type_int, false, &rows) ||
	    invocation_param(call, "wall_clock", json_type_boolean, false, &wall_clock))
		return -1;
	if (rows && json_object_get_int64(rows) < 1)
		return error_of(ERROR_USAGE, "rows takes a number from 1 on");
	*out = (struct text_options){ json_object_get_uint64(rows),
				      json_object_get_boolean(wall_clock) };
	return 0;
}

int method_events_subscribe(struct invocation *call)
{
	struct subscription subscription = { 0 };
	struct text_options options;

	if (read_text_options(call, &options))
		return -1;
	if (call->style != STYLE_JSON) {
		subscription.text = renderer_create_with(call->style, options);
		if (!subscription.text)
			return -1;
	}
	if (read_scope(call, &subscription) || read_on_full(call, &subscription)) {
		subscription_free(&subscription);
		return -1;
	}
	audience_subscribe(call->audience, call->client, subscription);
	client_reserve_reply(call->client);
	return 0;
}
