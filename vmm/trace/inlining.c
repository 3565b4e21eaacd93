#include "vmm/trace/inlining.h"

#include "vmm/linux/debuginfo.h"

/* Each takes some milliseconds. */
#define MOST_EXAMINED 256
#define MOST_TOLD 8

static bool is_asked_for(const struct pending_binding *pending)
{
	return pending->binding.root && pending->site->function.source == SOURCE_FUNCTION;
}

void inlining_tell(const struct tracer *tracer, const struct kernel *kernel,
		   struct notices *notices)
{
	size_t functions = 0, inlined = 0;

	for (size_t i = 0; i < tracer->pending.count; i++)
		functions += is_asked_for(&tracer->pending.items[i]);
	for (size_t i = 0; i < tracer->pending.count && functions <= MOST_EXAMINED; i++) {
		const struct function *function = &tracer->pending.items[i].site->function;
		AUTO_BUFFER where = { 0 };

		if (is_asked_for(&tracer->pending.items[i]) &&
		    debuginfo_describe_inlining(kernel, function->address, &where) &&
		    inlined++ < MOST_TOLD)
			notices_add(notices, "inlined", "%s %s; tracer %u does not see such calls",
				    function->name, buffer_text(&where), tracer->info.id);
	}
	if (inlined > MOST_TOLD)
		notices_add(notices, "inlined", "%zu more functions of tracer %u are inlined too",
			    inlined - MOST_TOLD, tracer->info.id);
}
