/*
 * A command line, one argument on each line. Its tracers must survive vmmctl's trip through JSON.
 */
#include <assert.h>
#include <string.h>

#include "proto/spec_json.h"
#include "vmm/run/options.h"

#define MOST_ARGUMENTS 64

static void check_round_trip(const struct spec *spec)
{
	struct json_object *sent = spec_to_json(spec);
	struct spec received = { 0 };
	struct spec_problem problem = { 0 };
	bool accepted = spec_from_json(&received, sent, &problem);
	struct json_object *again = spec_to_json(&received);

	assert(accepted && json_object_equal(sent, again));
	json_object_put(sent);
	json_object_put(again);
	spec_free(&received);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = strndup(size ? (const char *)data : "", size);
	char *arguments[MOST_ARGUMENTS + 1] = { 0 }, *rest = text;
	struct options options = { 0 };

	for (size_t i = 0; rest && i < MOST_ARGUMENTS; i++)
		arguments[i] = strsep(&rest, "\n");
	if (!options_parse(&options, arguments) && !options.help && !options.version) {
		options_check(&options);
		for (size_t i = 0; i < options.tracers.list.count; i++)
			check_round_trip(&options.tracers.list.items[i]);
	}
	options_free(&options);
	return 0;
}
