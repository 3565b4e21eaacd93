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
	buffer_putc(out, ']');
}

void stack_emit_text(struct buffer *out, size_t indent, const struct place *frames, size_t depth)
{
	for (size_t i = 0; i < depth; i++) {
		emit_repeat(out, ' ', indent);
		place_emit(out, ESCAPE_TEXT, &frames[i]);
		if (frames[i].name) {
			buffer_putc(out, '+');
			emit_hex(out, frames[i].offset);
		}
		module_emit_text(out, frames[i].module);
		buffer_putc(out, '\n');
	}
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
