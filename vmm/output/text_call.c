#include "vmm/output/text_call.h"

#include "vmm/output/parts.h"
#include "vmm/output/text.h"

#define TRACEPOINT_LOOP "__traceiter_"

/* Each also leaves out what those before it do. */
enum omission {
	OMIT_NOTHING,
	OMIT_POINTERS,
	OMIT_CALLER,
	OMIT_ARGUMENTS,
	OMIT_MODULE,
	OMISSION_COUNT,
};

struct draft {
	struct buffer *out;
	const struct call_line *line;
	enum omission omission;
	struct event rest; /* without the shown values that stand among the arguments */
};

/* `--show filename` puts the string in the place of the pointer. True for such an argument. */
static bool read_argument(struct draft *draft, const struct parameter *parameter, struct value *out)
{
	const struct event *event = draft->line->event;
	const struct spec_list *show = &event->tracer->spec.show;
	bool is_shown = false;

	value_of_parameter(event->call, parameter, out);
	if (!event->call->function->prototype->known && out->bits > UINT16_MAX)
		out->kind = VALUE_POINTER;
	for (size_t i = 0; i < show->count; i++) {
		if (event_shows(event, i) && event->shown[i].kind != VALUE_ERROR &&
		    !strcmp(show->items[i], parameter->name)) {
			*out = event->shown[i];
			draft->rest.shown_mask &= ~(1ULL << i);
			is_shown = true;
		}
	}
	return is_shown;
}

static bool shows_values(const struct event *event)
{
	return event->shown && event->shown_mask;
}

static bool stays_in_place(const struct draft *draft, const struct value *value)
{
	if (function_has_fields(draft->line->event->call->function))
		return true;
	if (draft->omission == OMIT_NOTHING && !shows_values(draft->line->event))
		return true;
	return draft->omission < OMIT_ARGUMENTS &&
	       !value_is_bare_address(draft->line->event->kernel, value);
}

static void emit_arguments(struct draft *draft)
{
	const struct event *event = draft->line->event;
	const struct prototype *prototype = event->call->function->prototype;
	struct buffer *out = draft->out;
	bool in_gap = false;

	buffer_putc(out, '(');
	for (size_t i = 0; i < prototype->count; i++) {
		struct value value;
		bool stays = read_argument(draft, &prototype->parameters[i], &value) ||
			     stays_in_place(draft, &value);

		if (i && (stays || !in_gap))
			buffer_puts(out, ", ");
		if (stays)
			value_emit_named(out, event->kernel, prototype->parameters[i].name, &value);
		else if (!in_gap)
			buffer_puts(out, ELLIPSIS);
		in_gap = !stays;
	}
	buffer_putc(out, ')');
	if (draft->omission < OMIT_MODULE)
		module_emit_text(out, event->call->function->module);
}

/* Those that have made way for the shown values. */
static void emit_pointers(struct draft *draft)
{
	const struct event *event = draft->line->event;
	const struct prototype *prototype = event->call->function->prototype;

	for (size_t i = 0; i < prototype->count; i++) {
		struct value value;

		if (read_argument(draft, &prototype->parameters[i], &value) ||
		    stays_in_place(draft, &value))
			continue;
		buffer_putc(draft->out, ' ');
		value_emit_named(draft->out, event->kernel, prototype->parameters[i].name, &value);
	}
}

/* The register may hold an int, a pointer or noise, so an errno is only offered. */
static void emit_raw_result(struct buffer *out, const struct value *value, int number)
{
	if (value->bits > UINT16_MAX)
		emit_hex(out, value->bits);
	else
		emit_unsigned(out, value->bits);
	if (number && errno_name(number))
		buffer_printf(out, " (%s?)", errno_name(number));
}

static void emit_typed_result(struct buffer *out, const struct event *event,
			      const struct value *value, int number)
{
	value_emit_text(out, event->kernel, value);
	if (number && errno_name(number) && value->kind != VALUE_POINTER)
		buffer_printf(out, " (%s)", errno_name(number));
}

static void emit_result(struct buffer *out, bool color, const struct event *event)
{
	struct value value;

	if (!value_of_result(event->call, &value))
		return;

	int number = value_errno_of_result(event->call, &value);

	buffer_puts(out, " = ");
	paint(out, color && number, PAINT_RED);
	if (event->call->function->prototype->result_form == RESULT_TYPED)
		emit_typed_result(out, event, &value, number);
	else
		emit_raw_result(out, &value, number);
	paint(out, color && number, PAINT_OFF);
}

/* Inside a tree, the indentation already says who called. */
static void emit_caller(struct buffer *out, const struct call_line *line)
{
	const struct place *caller = line->caller;
	const struct function *function = line->event->call->function;

	if (!caller || line->event->depth > 0 || !caller->address ||
	    function->source == SOURCE_SYSCALL)
		return;
	/* Without static calls, a tracepoint's probe is called from a loop that says nothing. */
	if (function->is_instant && caller->name &&
	    !strncmp(caller->name, TRACEPOINT_LOOP, strlen(TRACEPOINT_LOOP)))
		return;
	paint(out, line->color, PAINT_DIM);
	if (!caller->source) {
		buffer_puts(out, " <- ");
		place_emit(out, ESCAPE_TEXT, caller);
	}
	for (size_t i = 0; caller->source && i < caller->source->count; i++) {
		buffer_puts(out, i ? " [inline] <- " : " <- ");
		line_emit_text(out, &caller->source->items[i], caller->name);
	}
	paint(out, line->color, PAINT_OFF);
}

/* The line through which an error goes up is worth more than the line's width. */
static void emit_failed_at(struct buffer *out, const struct call_line *line)
{
	if (!line->failed_at || !line->failed_at->source)
		return;
	paint(out, line->color, PAINT_DIM);
	buffer_puts(out, " <- ");
	line_emit_text(out, &line->failed_at->source->items[0], line->failed_at->name);
	paint(out, line->color, PAINT_OFF);
}

static void emit_draft(struct buffer *out, const struct call_line *line, enum omission omission)
{
	const struct event *event = line->event;
	struct draft draft = { out, line, omission, *event };

	paint(out, line->color, PAINT_CYAN);
	emit_name(out, ESCAPE_TEXT, event->call->function->name);
	paint(out, line->color, PAINT_OFF);
	if (line->has_arguments)
		emit_arguments(&draft);
	if (event->type == EVENT_RETURN)
		emit_result(out, line->color, event);
	shown_emit_text(out, &draft.rest);
	if (line->has_arguments && omission == OMIT_NOTHING && shows_values(event))
		emit_pointers(&draft);
	if (omission < OMIT_CALLER)
		emit_caller(out, line);
	emit_failed_at(out, line);
	if (event->type == EVENT_ENTRY && event->no_return && !event->call->function->is_instant)
		buffer_puts(out, " (return not traced)");
	if (event_opens_call(event))
		buffer_puts(out, " {");
}

static bool asks_for_particulars(const struct spec *spec)
{
	return spec->show.count || spec->graph.count || spec->override || spec->redirect;
}

void text_call(struct buffer *out, const struct call_line *line)
{
	size_t start = out->size;

	if (!asks_for_particulars(&line->event->tracer->spec)) {
		emit_draft(out, line, OMIT_NOTHING);
		return;
	}
	for (enum omission omission = OMIT_NOTHING; omission < OMISSION_COUNT; omission++) {
		emit_draft(out, line, omission);
		if (text_width(out, line->start) <= TEXT_WIDTH)
			return;
		out->size = start;
	}
	/* It is too long in any case, so nothing is gained by saying less than this. */
	emit_draft(out, line, OMIT_POINTERS);
}
