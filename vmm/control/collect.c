#include "vmm/control/collect.h"

#include "vmm/base/error.h"

int collect_listing(struct buffer *out, struct engine *engine, struct kernel *kernel,
		    enum listing_kind kind, enum style style)
{
	struct listing *listing = listing_open(kernel, kind, style, out);
	enum progress progress = listing ? listing_step(listing) : PROGRESS_FAILED;

	while (progress > PROGRESS_DONE) {
		if (progress == PROGRESS_WAITING)
			sleep_ns(LISTING_WAIT_NS);
		progress = engine_while_waiting(engine) ? PROGRESS_FAILED : listing_step(listing);
	}
	listing_close(listing);
	return progress == PROGRESS_DONE ? 0 : -1;
}

struct function_collector {
	struct buffer *out;
	enum style style;
};

static void add_function(void *context, const struct function *function)
{
	const struct function_collector *collector = context;

	render_function(collector->out, collector->style, function);
}

int collect_functions(struct buffer *out, struct engine *engine, const struct spec_list *patterns,
		      enum style style, const char **unmatched)
{
	struct function_collector collector = { out, style };
	const struct function_sink sink = { add_function, &collector };

	if (engine_each_function(engine, patterns, &sink, unmatched))
		return -1;
	return out->failed ? error_set("out of memory") : 0;
}
