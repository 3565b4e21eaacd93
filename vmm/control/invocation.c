#include "vmm/control/invocation.h"

#include <inttypes.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/output/listing.h"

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
	struct kernel *kernel = engine_kernel(call->served->engine);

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

const struct tracer_info *invocation_tracer(const struct invocation *call, int64_t id)
{
	size_t count;
	const struct tracer_info *const *tracers = engine_tracers(call->served->engine, &count);

	for (size_t i = 0; i < count; i++)
		if (tracers[i]->id == id)
			return tracers[i];
	error_of(ERROR_NOT_FOUND, "no tracer %" PRId64 " is attached", id);
	return NULL;
}

void invocation_free(struct invocation *call)
{
	listing_close(call->listing);
	buffer_free(&call->result);
	call->client->attaching = call->client->detaching = NULL;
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
