#include "vmm/control/request.h"

#include <math.h>

#include "proto/spec.h"
#include "vmm/base/error.h"
#include "vmm/base/nearest.h"
#include "vmm/output/render.h"

#define BLANKS " \t\r"
#define LARGEST_EXACT 0x1p53

#define CODE_PARSE (-32700)
#define CODE_REQUEST (-32600)
#define CODE_METHOD (-32601)
#define CODE_PARAMS (-32602)
#define CODE_SERVER (-32000)

struct error_name {
	int code;
	const char *kind;
};

static const struct error_name fault_names[] = {
	[FAULT_PARSE] = { CODE_PARSE, "parse" },
	[FAULT_TOO_LARGE] = { CODE_REQUEST, "too_large" },
	[FAULT_TOO_DEEP] = { CODE_REQUEST, "too_deep" },
	[FAULT_REQUEST] = { CODE_REQUEST, "invalid_request" },
	[FAULT_METHOD] = { CODE_METHOD, "unknown_method" },
};

static const struct error_name kind_names[] = {
	[ERROR_FAILED] = { CODE_SERVER, "failed" },
	[ERROR_USAGE] = { CODE_PARAMS, "invalid_params" },
	[ERROR_NOT_FOUND] = { CODE_SERVER, "not_found" },
	[ERROR_UNSUPPORTED] = { CODE_SERVER, "unsupported" },
	[ERROR_DENIED] = { CODE_SERVER, "denied" },
	[ERROR_BUSY] = { CODE_SERVER, "busy" },
	[ERROR_GUEST_GONE] = { CODE_SERVER, "guest_gone" },
	[ERROR_INTERRUPTED] = { CODE_SERVER, "interrupted" },
	[ERROR_STUCK] = { CODE_SERVER, "busy" },
};

#define fail(fault, ...) (error_record(ERROR_USAGE, 0, __VA_ARGS__), fault)

/* Containers are counted because the parser spends hundreds of bytes on each. */
static enum fault scan(struct framer *framer, char byte)
{
	if (framer->line.size > REQUEST_MAX_BYTES - (byte != '\r'))
		return FAULT_TOO_LARGE;
	if (framer->escaped) {
		framer->escaped = false;
	} else if (byte == '"') {
		framer->in_string = !framer->in_string;
	} else if (framer->in_string) {
		framer->escaped = byte == '\\';
	} else if (byte == '[' || byte == '{') {
		if (++framer->depth > REQUEST_MAX_DEPTH)
			return FAULT_TOO_DEEP;
		if (++framer->containers > REQUEST_MAX_CONTAINERS)
			return FAULT_TOO_LARGE;
	} else if ((byte == ']' || byte == '}') && framer->depth) {
		framer->depth--;
	}
	return FAULT_NONE;
}

static const char *line_start(struct framer *framer)
{
	const char *text = buffer_text(&framer->line);

	if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		text += strlen(BYTE_ORDER_MARK);
	return text + strspn(text, BLANKS);
}

static void start_line(struct framer *framer, bool skipping)
{
	buffer_free(&framer->line);
	*framer = (struct framer){ .skipping = skipping };
}

static bool line_is_blank(struct framer *framer)
{
	return !framer->line.size || line_start(framer) == framer->line.data + framer->line.size;
}

size_t framer_feed(struct framer *framer, const char *bytes, size_t size)
{
	size_t used = 0;

	while (used < size && !framer->complete) {
		char byte = bytes[used++];

		if (byte == '\n' && line_is_blank(framer)) {
			start_line(framer, false);
		} else if (byte == '\n') {
			framer->complete = true;
		} else if (!framer->skipping) {
			framer->fault = scan(framer, byte);
			framer->complete = framer->fault != FAULT_NONE;
			buffer_putc(&framer->line, byte);
		}
	}
	return used;
}

static enum fault parse_line(struct framer *framer, struct json_object **message)
{
	const char *text = line_start(framer);

	if (framer->line.failed)
		return fail(FAULT_TOO_LARGE, "out of memory");
	if (memchr(framer->line.data, 0, framer->line.size))
		return fail(FAULT_PARSE, "malformed JSON: it holds a NUL byte; send UTF-8");

	struct json_tokener *tokener = json_tokener_new_ex(REQUEST_MAX_DEPTH + 1);

	if (!tokener)
		return fail(FAULT_TOO_LARGE, "out of memory");
	json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
	*message = json_tokener_parse_ex(tokener, text, (int)strlen(text) + 1);

	enum json_tokener_error error = json_tokener_get_error(tokener);
	size_t column = text - framer->line.data + json_tokener_get_parse_end(tokener) + 1;

	json_tokener_free(tokener);
	if (error == json_tokener_success)
		return FAULT_NONE;
	return fail(FAULT_PARSE, "malformed JSON at byte %zu: %s; send one whole message per line",
		    MIN(column, framer->line.size), json_tokener_error_desc(error));
}

static enum fault read_message(struct framer *framer, struct json_object **message)
{
	if (framer->fault == FAULT_TOO_DEEP)
		return fail(FAULT_TOO_DEEP, "the message is nested more than %d deep",
			    REQUEST_MAX_DEPTH);
	if (framer->containers > REQUEST_MAX_CONTAINERS)
		return fail(FAULT_TOO_LARGE, "the message has more than %d objects and arrays",
			    REQUEST_MAX_CONTAINERS);
	if (framer->fault)
		return fail(FAULT_TOO_LARGE, "the message is larger than 1 MiB");
	return parse_line(framer, message);
}

enum fault framer_take(struct framer *framer, struct json_object **message)
{
	*message = NULL;

	enum fault fault = read_message(framer, message);

	start_line(framer, framer->fault != FAULT_NONE);
	return fault;
}

static bool is_valid_id(struct json_object *id)
{
	if (json_object_is_type(id, json_type_double))
		return isfinite(json_object_get_double(id));
	return !id || json_object_is_type(id, json_type_int) ||
	       json_object_is_type(id, json_type_string);
}

static bool is_plain_string(struct json_object *value)
{
	return json_object_is_type(value, json_type_string) &&
	       strlen(json_object_get_string(value)) == (size_t)json_object_get_string_len(value);
}

static enum fault check_members(struct json_object *message)
{
	static const char *const members[] = { "jsonrpc", "id", "method", "params" };

	json_object_object_foreach(message, key, value)
	{
		struct nearest nearest = { .wanted = key };
		bool known = false;

		for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
			known |= !strcmp(key, members[i]);
			nearest_offer(&nearest, members[i]);
		}
		if (!known)
			return fail(FAULT_REQUEST, "a request has no key '%.60s'%s", key,
				    nearest_text(&nearest));
		if (!strcmp(key, "jsonrpc") &&
		    (!is_plain_string(value) || strcmp(json_object_get_string(value), "2.0") != 0))
			return fail(FAULT_REQUEST, "jsonrpc must be the string \"2.0\"");
	}
	return FAULT_NONE;
}

static struct json_object *as_integer(struct json_object *value)
{
	if (!json_object_is_type(value, json_type_double))
		return NULL;

	double number = json_object_get_double(value);
	bool whole = fabs(number) <= LARGEST_EXACT && number == (double)(int64_t)number;

	return whole ? json_object_new_int64((int64_t)number) : NULL;
}

/* To JSON, 1000.0 and 1e3 are whole numbers, and some languages write them so. */
static void settle_numbers(struct json_object *params)
{
	json_object_object_foreach(params, key, value)
	{
		bool is_array = json_object_is_type(value, json_type_array);
		struct json_object *integer;

		for (size_t i = 0; is_array && i < json_object_array_length(value); i++)
			if ((integer = as_integer(json_object_array_get_idx(value, i))))
				json_object_array_put_idx(value, i, integer);
		if ((integer = as_integer(value)))
			json_object_object_add(params, key, integer);
	}
}

enum fault request_read(struct json_object *message, struct request *out)
{
	*out = (struct request){ .wants_reply = true };
	if (!json_object_is_type(message, json_type_object))
		return fail(FAULT_REQUEST,
			    "a request is an object such as {\"id\":1,\"method\":\"status\"}");

	struct json_object *id = NULL;
	struct json_object *method = json_object_object_get(message, "method");
	struct json_object *params = json_object_object_get(message, "params");
	bool has_id = json_object_object_get_ex(message, "id", &id);

	if (!is_valid_id(id))
		return fail(FAULT_REQUEST, "id must be a string, a number or null");
	out->id = id;
	if (check_members(message))
		return FAULT_REQUEST;
	if (!is_plain_string(method))
		return fail(FAULT_REQUEST, "a request needs a method, which is a string");
	out->method = json_object_get_string(method);
	out->wants_reply = has_id;
	if (json_object_is_type(params, json_type_array) && !json_object_array_length(params))
		params = NULL;
	if (params && !json_object_is_type(params, json_type_object))
		return fail(FAULT_CALL, "params must be an object");
	if (params)
		settle_numbers(params);
	out->params = params;
	return FAULT_NONE;
}

static void open_reply(struct buffer *out, struct json_object *id)
{
	buffer_puts(out, "{\"jsonrpc\":\"2.0\",\"id\":");
	if (json_object_is_type(id, json_type_string))
		render_string(out, STYLE_JSON, json_object_get_string(id),
			      json_object_get_string_len(id));
	else if (json_object_is_type(id, json_type_double))
		buffer_printf(out, "%.17g", json_object_get_double(id));
	else
		buffer_puts(out, json_object_to_json_string(id));
}

void reply_result(struct buffer *out, struct json_object *id, const struct buffer *result)
{
	open_reply(out, id);
	buffer_puts(out, ",\"result\":");
	buffer_append(out, result->data, result->size);
	buffer_putc(out, '}');
}

void reply_fault(struct buffer *out, struct json_object *id, enum fault fault)
{
	const struct error_name *name =
		fault == FAULT_CALL ? &kind_names[error_kind()] : &fault_names[fault];

	open_reply(out, id);
	buffer_printf(out, ",\"error\":{\"code\":%d,\"message\":", name->code);
	render_string(out, STYLE_JSON, error_text(), strlen(error_text()));
	buffer_printf(out, ",\"data\":{\"kind\":\"%s\"}}}", name->kind);
}
