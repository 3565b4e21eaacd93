#include "vmm/output/render.h"

#include "vmm/output/jsonl.h"
#include "vmm/output/parts.h"
#include "vmm/output/text.h"

struct renderer {
	struct namer *namer;
	struct jsonl *jsonl;
	struct text *text;
	struct wall_clock *clock; /* NULL unless it is asked for */
};

static struct text *create_text(struct renderer *renderer, bool color, struct text_options options)
{
	if (options.wall_clock) {
		renderer->clock = allocate(1, sizeof(*renderer->clock));
		if (!renderer->clock)
			return NULL;
	}
	return text_create((struct text_settings){ color, options.rows, renderer->clock });
}

struct renderer *renderer_create(enum style style)
{
	return renderer_create_with(style, (struct text_options){ 0 });
}

struct renderer *renderer_create_with(enum style style, struct text_options options)
{
	struct renderer *renderer = allocate(1, sizeof(*renderer));

	if (!renderer)
		return NULL;
	renderer->namer = namer_create();
	if (style == STYLE_JSON)
		renderer->jsonl = jsonl_create(NULL);
	else
		renderer->text = create_text(renderer, style == STYLE_COLOR, options);
	if (renderer->namer && (renderer->jsonl || renderer->text))
		return renderer;
	renderer_destroy(renderer);
	return NULL;
}

void renderer_destroy(struct renderer *renderer)
{
	if (!renderer)
		return;
	namer_destroy(renderer->namer);
	jsonl_destroy(renderer->jsonl);
	text_destroy(renderer->text);
	free(renderer->clock);
	free(renderer);
}

void render_event(struct renderer *renderer, struct buffer *out, const struct event *event)
{
	struct record record;

	namer_resolve(renderer->namer, event, &record);
	if (renderer->clock)
		wall_clock_follow(renderer->clock, event);
	if (renderer->jsonl)
		jsonl_render(renderer->jsonl, out, &record);
	else
		text_render(renderer->text, out, &record);
}

void render_value(struct buffer *out, enum style style, const struct kernel *kernel,
		  const struct value *value)
{
	if (style == STYLE_JSON)
		value_emit_json(out, value);
	else
		value_emit_text(out, kernel, value);
}

void render_string(struct buffer *out, enum style style, const char *bytes, size_t size)
{
	const char *quote = style == STYLE_JSON ? "\"" : "";

	buffer_puts(out, quote);
	emit_escaped(out, style == STYLE_JSON ? ESCAPE_JSON : ESCAPE_TEXT, bytes, size);
	buffer_puts(out, quote);
}

void render_tracer(struct buffer *out, enum style style, const struct tracer_info *tracer)
{
	if (style == STYLE_JSON) {
		jsonl_tracer(out, tracer, true);
	} else {
		text_tracer_title(out, tracer);
		buffer_printf(out, ": %zu site%s%s, ", tracer->sites, tracer->sites == 1 ? "" : "s",
			      tracer->muted ? " (some muted)" : "");
		text_counters(out, style == STYLE_COLOR, tracer);
	}
	buffer_putc(out, '\n');
}

void render_function(struct buffer *out, enum style style, const struct function *function)
{
	AUTO_BUFFER declaration = { 0 };

	if (function->prototype && function->prototype->known)
		prototype_declare(&declaration, function->prototype, function->name);
	if (style == STYLE_JSON) {
		buffer_puts(out, "{\"type\":\"function\"");
		jsonl_function(out, function);
		buffer_puts(out, ",\"address\":");
		emit_json_address(out, function->address);
		if (declaration.size)
			emit_member_string(out, "prototype", buffer_text(&declaration));
		buffer_putc(out, '}');
	} else {
		size_t start = out->size;

		/* The name comes first, so that `cut` and `awk` give a list of names. */
		emit_name(out, ESCAPE_TEXT, function->name);
		module_emit_text(out, function->module);
		if (declaration.size) {
			emit_pad(out, start, 32);
			buffer_putc(out, ' ');
			paint(out, style == STYLE_COLOR, PAINT_DIM);
			emit_escaped(out, ESCAPE_TEXT, declaration.data, declaration.size);
			paint(out, style == STYLE_COLOR, PAINT_OFF);
		}
	}
	buffer_putc(out, '\n');
}
