#include "vmm/control/methods.h"

#include <string.h>

#include "vmm/base/error.h"
#include "vmm/base/flags.h"
#include "vmm/base/nearest.h"
#include "vmm/control/methods_guest.h"
#include "vmm/control/methods_tracer.h"
#include "vmm/control/methods_view.h"

enum {
	GIVES_ARRAY = 1,
	GIVES_TEXT = 2, /* with `format`, its result is a string to be printed */
	TAKES_TRACER = 4, /* its keys are those of spec_fields */
	ANY_TIME = 8,
	ONLY_READS = 16,
};

static const struct method {
	const char *name;
	int (*serve)(struct invocation *call);
	unsigned int traits;
	const char *keys[7];
} methods[] = {
	{ "status", method_status, GIVES_TEXT | ANY_TIME, { "format" } },
	{ "functions.list",
	  method_functions_list,
	  GIVES_TEXT | ONLY_READS | GIVES_ARRAY,
	  { "format", "pattern", "strict" } },
	{ "tracer.attach", method_tracer_attach, TAKES_TRACER, { NULL } },
	{ "tracer.detach", method_tracer_detach, GIVES_TEXT, { "format", "id" } },
	{ "tracer.list", method_tracer_list, GIVES_TEXT | GIVES_ARRAY, { "format" } },
	{ "tracer.read", method_tracer_read, GIVES_TEXT | GIVES_ARRAY, { "format", "id" } },
	{ "callsites.list", method_callsites_list, GIVES_TEXT | GIVES_ARRAY, { "format" } },
	{ "events.subscribe",
	  method_events_subscribe,
	  0,
	  { "format", "tracers", "on_full", "rows", "wall_clock" } },
	{ "events.header", method_events_header, 0, { NULL } },
	{ "guest.ps",
	  method_guest_ps,
	  GIVES_TEXT | ONLY_READS | GIVES_ARRAY,
	  { "format", "state", "rows", "columns" } },
	{ "guest.top",
	  method_guest_top,
	  GIVES_TEXT | ONLY_READS | GIVES_ARRAY,
	  { "format", "interval", "sort", "rows", "columns", "lines" } },
	{ "guest.triage",
	  method_guest_triage,
	  GIVES_TEXT | ONLY_READS | GIVES_ARRAY,
	  { "format", "interval", "rows", "columns" } },
	{ "guest.lsmod", method_guest_lsmod, GIVES_TEXT | ONLY_READS | GIVES_ARRAY, { "format" } },
	{ "guest.dmesg", method_guest_dmesg, GIVES_TEXT | ONLY_READS | GIVES_ARRAY, { "format" } },
	{ "guest.stacks",
	  method_guest_stacks,
	  GIVES_TEXT | ONLY_READS | GIVES_ARRAY,
	  { "format", "state", "rows", "columns" } },
	{ "guest.read", method_guest_read, GIVES_TEXT | ONLY_READS, { "format", "expr" } },
	{ "flight.dump", method_flight_dump, GIVES_TEXT, { "format" } },
	{ "bpf.open", method_bpf_open, 0, { "version" } },
	{ "vm.pause", method_vm_pause, 0, { NULL } },
	{ "vm.resume", method_vm_resume, 0, { NULL } },
	{ "quit", method_quit, ANY_TIME, { NULL } },
};

const struct method *method_find(const char *name)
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

enum service_level method_level(const struct method *method)
{
	if (method->traits & ANY_TIME)
		return SERVE_STATUS;
	return method->traits & ONLY_READS ? SERVE_READS : SERVE_ALL;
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

int method_prepare(const struct method *method, struct invocation *call)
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

int method_serve(const struct method *method, struct invocation *call, struct buffer *json)
{
	const struct buffer *result = &call->result;
	int progress = method->serve(call);

	if (progress)
		return progress;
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
