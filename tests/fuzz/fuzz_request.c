/* A client's bytes, as far as they get without a guest. Every reply must be one line of JSON. */
#include <assert.h>

#include "proto/spec_json.h"
#include "vmm/control/request.h"
#include "vmm/trace/tracer_check.h"

static void read_tracer(struct json_object *params)
{
	struct spec spec = { 0 };
	struct spec_problem problem = { 0 };

	if (spec_from_json(&spec, params, &problem))
		tracer_check(&spec, true);
	spec_free(&spec);
}

static void answer(struct framer *framer)
{
	struct json_object *message;
	struct request request = { 0 };
	enum fault fault = framer_take(framer, &message);
	AUTO_BUFFER reply = { 0 };

	if (!fault)
		fault = request_read(message, &request);
	if (!fault)
		read_tracer(request.params);
	reply_fault(&reply, request.id, fault ? fault : FAULT_METHOD);

	struct json_object *parsed = json_tokener_parse(buffer_text(&reply));

	assert(parsed && !memchr(reply.data, '\n', reply.size));
	json_object_put(parsed);
	json_object_put(message);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct framer framer = { 0 };

	for (size_t at = 0; at < size;) {
		at += framer_feed(&framer, (const char *)data + at, size - at);
		if (framer.complete)
			answer(&framer);
	}
	buffer_free(&framer.line);
	return 0;
}
