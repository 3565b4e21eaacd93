/* Patterns that have matched nothing: their tracer's zero is no answer. */
#include <stdio.h>

#include "vmm/probe/pattern.h"
#include "vmm/trace/core.h"

/* Finding the nearest names takes a pass over all sites. */
#define MOST_EXPLAINED 16

static void report(struct engine *engine, struct tracer *tracer,
		   const struct tracer_pattern *pattern)
{
	static const char *const flags[] = { [PATTERN_ROOT] = "--trace",
					     [PATTERN_MEMBER] = "--graph",
					     [PATTERN_EXCLUDED] = "--exclude" };
	struct tracer_counters *counters = &tracer->info.counters;
	char message[1024];
	struct event event = { .type = EVENT_NOTICE,
			       .ts = engine->guest.clock.last,
			       .tracer = &tracer->info,
			       .depth = -1,
			       .kind = "unmatched",
			       .message = message };

	if (engine->guest.table.kernel && counters->unmatched < MOST_EXPLAINED) {
		engine_lock(engine);
		pattern_fail(&engine->guest.table, pattern->text);
		engine_unlock(engine);
	} else {
		error_set("nothing matches '%s'", pattern->text);
	}
	snprintf(message, sizeof(message), "%s: %s", flags[pattern->role], error_text());
	counters->unmatched++;
	counters->complete = false;
	engine_send(engine, &event);
}

void unmatched_report(struct engine *engine, struct tracer *tracer, bool at_end)
{
	for (size_t i = 0; i < tracer->patterns.count; i++) {
		struct tracer_pattern *pattern = &tracer->patterns.items[i];

		if (pattern->matched || pattern->reported)
			continue;
		pattern->reported =
			at_end || pattern_misses_module(&engine->guest.table, pattern->text);
		if (pattern->reported)
			report(engine, tracer, pattern);
	}
}
