/* The table of methods, and what they all have in common: parameters, styles and results. */
#include "vmm/base/error.h"
#include "vmm/base/flags.h"
#include "vmm/base/nearest.h"
#include "vmm/control/internal.h"

enum {
	GIVES_ARRAY = 1,
	GIVES_TEXT = 2, /* with `format`, its result is a string to be printed */
	TAKES_TRACER = 4, /* its keys are those of spec_fields */
	NO_ENGINE = 8,
};

static const struct method {
	const char *name;
	int (*serve)(struct invocation *call);
	unsigned int traits;
	const char *keys[4];
} methods[] = {
	{ "status", method_status, GIVES_TEXT | NO_ENGINE, { "format" } },
	{ "functions.list",
	  method_functions_list,
	  GIVES_TEXT | GIVES_ARRAY,
	  { "format", "pattern", "strict" } },
	{ "tracer.attach", method_tracer_attach, TAKES_TRACER, { NULL } },
	{ "tracer.detach", method_tracer_detach, GIVES_TEXT, { "format", "id" } },
	{ "tracer.list", method_tracer_list, GIVES_TEXT | GIVES_ARRAY, { "format" } },
	{ "tracer.read", method_tracer_read, GIVES_TEXT | GIVES_ARRAY, { "format", "id" } },
	{ "callsites.list", method_callsites_list, GIVES_TEXT | GIVES_ARRAY, { "format" } },
	{ "events.subscribe", method_events_subscribe, 0, { "format", "tracers", "on_full" } },
	{ "guest.ps", method_guest_ps, GIVES_TEXT | GIVES_ARRAY, { "format" } },
	{ "guest.lsmod", method_guest_lsmod, GIVES_TEXT | GIVES_ARRAY, { "format" } },
	{ "guest.dmesg", method_guest_dmesg, GIVES_TEXT | GIVES_ARRAY, { "format" } },
	{ "guest.stacks", method_guest_stacks, GIVES_TEXT | GIVES_ARRAY, { "format" } },
	{ "guest.read", method_guest_read, GIVES_TEXT, { "format", "expr" } },
	{ "flight.dump", method_flight_dump, GIVES_TEXT, { "format" } },
	{ "vm.pause", method_vm_pause, 0, { NULL } },
	{ "vm.resume", method_vm_resume, 0, { NULL } },
	{ "quit", method_quit, NO_ENGINE, { NULL } },
};

static const struct method *find_method(const char *name)
{
	struct nearest nearest = { .wanted = name };

	for (size_t i = 0; i < ARRAY_SIZE(methods); i++) {
		if (!strcmp(methods[i].name, name))
			return &methods[i];
		nearest_offer(&nearest, methods[i].name);
	}
	error_of(ERROR_NOT_FOUND, "unknown method '%.60s'%s", name, nearest_text(&nearest));
	return NULL;
}

bool method_needs_engine(struct json_object *message)
{
	struct request request;

	if (json_object_is_type(message, json_type_array))
		return true;
	if (request_read(message, &request))
		return false;

	const struct method *method = find_method(request.method);

	return method && !(method->traits & NO_ENGINE);
}

static const char *key_at(const struct method *method, size_t index)
{
	return method->traits & TAKES_TRACER ? spec_fields[index].key : method->keys[index];
}

static int check_key(const struct method *method, const char *key)
{
	struct nearest nearest = { .wanted = key };
	AUTO_BUFFER known = { 0 };

	for (size_t i = 0; key_at(method, i); i++) {
		if (!strcmp(key_at(method, i), key))
			return 0;
		nearest_offer(&nearest, key_at(method, i));
		buffer_printf(&known, "%s%s", i ? ", " : "", key_at(method, i));
	}
	return error_of(ERROR_USAGE, "%s has no parameter '%.60s'%s; it takes %s", method->name,
			key, nearest_text(&nearest), known.size ? buffer_text(&known) : "none");
}

int invocation_param(const struct invocation *call, const char *key, enum json_type type,
		     bool required, struct json_object **out)
{
	const char *wanted = type == json_type_int ? "a whole number" : "a string";

	*out = json_object_object_get(call->params, key);
	if (!*out)
		return required ? error_of(ERROR_USAGE, "the parameter %s is missing", key) : 0;
	if (!json_object_is_type(*out, type))
		return error_of(ERROR_USAGE, "%s takes %s, not %.60s", key, wanted,
				json_object_to_json_string(*out));
	if (strlen(json_object_get_string(*out)) < (size_t)json_object_get_string_len(*out))
		return error_of(ERROR_USAGE, "%s holds a NUL", key);
	return 0;
}

struct kernel *invocation_kernel(const struct invocation *call)
{
	struct kernel *kernel = engine_kernel(call->target->engine);

	if (!kernel)
		error_of(
			ERROR_BUSY,
			"the guest is stopped, or between two kernels; try again when it has booted");
	return kernel;
}

void invocation_string(struct invocation *call, const char *text)
{
	render_string(&call->result, call->style, text, strlen(text));
}

static int read_params(const struct method *method, struct invocation *call)
{
	static const enum style styles[] = { STYLE_JSON, STYLE_TEXT, STYLE_COLOR };
	struct json_object *format;

	if (!call->params)
		return 0;
	json_object_object_foreach(call->params, key, value)
	{
		(void)value;
		if (check_key(method, key))
			return -1;
	}
	if (invocation_param(call, "format", json_type_string, false, &format))
		return -1;

	int choice =
		format ? flags_choice("format", json_object_get_string(format), "json|text|color") :
			 0;

	if (choice < 0)
		return -1;
	call->style = styles[choice];
	return 0;
}

void append_array(struct buffer *out, const struct buffer *lines)
{
	size_t start = out->size;

	buffer_putc(out, '[');
	buffer_append(out, lines->data, lines->size ? lines->size - 1 : 0);
	buffer_putc(out, ']');
	for (size_t i = start; i < out->size; i++)
		if (out->data[i] == '\n')
			out->data[i] = ',';
	out->failed |= lines->failed;
}

static int invoke(const struct method *method, struct invocation *call, struct buffer *json)
{
	const struct buffer *result = &call->result;

	if (read_params(method, call) || method->serve(call))
		return -1;
	if (method->traits & GIVES_TEXT && call->style != STYLE_JSON)
		render_string(json, STYLE_JSON, result->size ? result->data : "", result->size);
	else if (method->traits & GIVES_ARRAY)
		append_array(json, result);
	else if (result->size)
		buffer_append(json, result->data, result->size);
	else
		buffer_puts(json, "{}");
	return result->failed || json->failed ? error_set("out of memory") : 0;
}

void method_answer(struct server *server, struct client *client, struct json_object *message,
		   struct buffer *out)
{
	struct request request;
	enum fault fault = request_read(message, &request);
	const struct method *method = fault ? NULL : find_method(request.method);
	struct invocation call = {
		.server = server,
		.target = server->target,
		.client = client,
		.params = request.params,
	};
	AUTO_BUFFER result = { 0 };

	if (!fault && !method)
		fault = FAULT_METHOD;
	if (method && invoke(method, &call, &result))
		fault = FAULT_CALL;
	buffer_free(&call.result);
	if (request.wants_reply && fault)
		reply_fault(out, request.id, fault);
	else if (request.wants_reply)
		reply_result(out, request.id, &result);
}
