#include "vmm/output/parts.h"

void arguments_emit_json(struct buffer *out, const struct call *call)
{
	const struct prototype *prototype = call->function->prototype;

	for (size_t i = 0; i < prototype->count; i++) {
		struct value value;

		if (i)
			buffer_putc(out, ',');
		emit_json_string(out, prototype->parameters[i].name);
		buffer_putc(out, ':');
		value_of_parameter(call, &prototype->parameters[i], &value);
		value_emit_json(out, &value);
	}
}

void result_emit_json(struct buffer *out, const struct call *call)
{
	struct value value;

	if (!value_of_result(call, &value))
		return;
	buffer_puts(out, ",\"ret\":");
	value_emit_json(out, &value);
	if (call->function->prototype->result_form != RESULT_TYPED)
		buffer_puts(out, ",\"raw\":true");

	int number = value_errno_of_result(call, &value);

	if (number && errno_name(number))
		emit_member_string(out, "err", errno_name(number));
	else if (number)
		buffer_printf(out, ",\"err\":\"%d\"", number);
}

void shown_emit_json(struct buffer *out, const struct event *event)
{
	const struct spec_list *show = &event->tracer->spec.show;
	bool any = false;

	for (size_t i = 0; i < show->count; i++) {
		if (!event_shows(event, i))
			continue;
		buffer_puts(out, any ? "," : ",\"show\":{");
		emit_json_string(out, show->items[i]);
		buffer_putc(out, ':');
		value_emit_json(out, &event->shown[i]);
		any = true;
	}
	if (any)
		buffer_putc(out, '}');
}

void shown_emit_text(struct buffer *out, const struct event *event)
{
	const struct spec_list *show = &event->tracer->spec.show;

	for (size_t i = 0; i < show->count; i++) {
		if (!event_shows(event, i))
			continue;
		buffer_putc(out, ' ');
		value_emit_named(out, event->kernel, show->items[i], &event->shown[i]);
	}
}

static void emit_lines_json(struct buffer *out, const struct source_lines *lines)
{
	buffer_putc(out, '[');
	for (size_t i = 0; lines && i < lines->count; i++) {
		const struct source_line *line = &lines->items[i];

		buffer_puts(out, i ? ",{\"file\":" : "{\"file\":");
		emit_json_string(out, line->file);
		emit_member_number(out, "line", line->line);
		if (line->function)
			emit_member_string(out, "fn", line->function);
		buffer_putc(out, '}');
	}
	buffer_putc(out, ']');
}

void lines_emit_json(struct buffer *out, const char *key, const struct source_lines *lines)
{
	if (!lines)
		return;
	buffer_printf(out, ",\"%s\":", key);
	emit_lines_json(out, lines);
}

static void emit_file_and_line(struct buffer *out, const struct source_line *line)
{
	buffer_putc(out, ' ');
	emit_name(out, ESCAPE_TEXT, line->file);
	buffer_putc(out, ':');
	emit_unsigned(out, line->line);
}

void line_emit_text(struct buffer *out, const struct source_line *line, const char *function)
{
	emit_name(out, ESCAPE_TEXT, line->function ?: function ?: "?");
	emit_file_and_line(out, line);
}

static void emit_stack_sources(struct buffer *out, const struct place *frames, size_t depth)
{
	bool has_any = false;

	for (size_t i = 0; i < depth; i++)
		has_any |= frames[i].source != NULL;
	for (size_t i = 0; has_any && i < depth; i++) {
		buffer_puts(out, i ? "," : ",\"stack_sources\":[");
		emit_lines_json(out, frames[i].source);
	}
	buffer_puts(out, has_any ? "]" : "");
}

void stack_emit_json(struct buffer *out, const struct place *frames, size_t depth)
{
	buffer_puts(out, ",\"stack\":[");
	for (size_t i = 0; i < depth; i++) {
		buffer_puts(out, i ? ",\"" : "\"");
		place_emit(out, ESCAPE_JSON, &frames[i]);
		buffer_putc(out, '"');
	}
	buffer_puts(out, "],\"stack_offsets\":[");
	for (size_t i = 0; i < depth; i++) {
		if (i)
			buffer_putc(out, ',');
		emit_unsigned(out, frames[i].offset);
	}
	buffer_puts(out, "],\"stack_sizes\":[");
	for (size_t i = 0; i < depth; i++) {
		if (i)
			buffer_putc(out, ',');
		emit_unsigned(out, frames[i].size);
	}
	buffer_putc(out, ']');
	emit_stack_sources(out, frames, depth);
}

/* As the kernel prints a frame, and as syzkaller adds its source. */
static void emit_frame(struct buffer *out, size_t indent, const struct place *frame)
{
	const struct source_lines *source = frame->source;

	for (size_t i = 0; source && i + 1 < source->count; i++) {
		emit_repeat(out, ' ', indent);
		line_emit_text(out, &source->items[i], NULL);
		buffer_puts(out, " [inline]\n");
	}
	emit_repeat(out, ' ', indent);
	place_emit(out, ESCAPE_TEXT, frame);
	if (frame->name) {
		buffer_putc(out, '+');
		emit_hex(out, frame->offset);
	}
	if (frame->name && frame->size) {
		buffer_putc(out, '/');
		emit_hex(out, frame->size);
	}
	if (source)
		emit_file_and_line(out, &source->items[source->count - 1]);
	module_emit_text(out, frame->module);
	buffer_putc(out, '\n');
}

void stack_emit_text(struct buffer *out, size_t indent, const struct place *frames, size_t depth)
{
	for (size_t i = 0; i < depth; i++)
		emit_frame(out, indent, &frames[i]);
}

void module_emit_text(struct buffer *out, const char *module)
{
	if (module) {
		buffer_puts(out, " [");
		emit_name(out, ESCAPE_TEXT, module);
		buffer_putc(out, ']');
	}
}

const char *context_name(enum context context)
{
	static const char *const names[] = {
		[CONTEXT_TASK] = "task",
		[CONTEXT_SOFTIRQ] = "softirq",
		[CONTEXT_HARDIRQ] = "hardirq",
		[CONTEXT_NMI] = "nmi",
	};

	return (size_t)context < ARRAY_SIZE(names) ? names[context] : "unknown";
}
