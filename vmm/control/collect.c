#include "vmm/control/collect.h"

#include "vmm/base/error.h"

static void add_item(void *out, const char *text, size_t size)
{
	buffer_append(out, text, size);
}

int collect_listing(struct buffer *out, struct kernel *kernel, enum listing listing,
		    enum style style)
{
	if (listing_print(kernel, listing, style, &(struct listing_sink){ add_item, out }))
		return -1;
	return out->failed ? error_set("out of memory") : 0;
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
