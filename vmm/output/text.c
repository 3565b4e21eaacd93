#include "vmm/output/text.h"

#include "vmm/output/format.h"
#include "vmm/output/parts.h"

#define TIME_WIDTH 12
#define CPU_WIDTH 4
#define TID_WIDTH 7
#define COMM_WIDTH 15
#define TRACER_WIDTH 7
#define DURATION_WIDTH 9
#define MAX_INDENT 64

#define SLOW_CALL NS_PER_MS
#define LONGEST_HOLD_NS (100 * NS_PER_MS)
#define TRACEPOINT_LOOP "__traceiter_"

/* An entry that waits for the next event: if that is its return, the two share a line. */
struct held_entry {
	struct buffer line;
	const struct tracer_info *tracer;
	const struct function *function;
	uint64_t task;
	uint64_t ts;
	uint64_t flushed_at; /* the first flush that left it waiting, or 0 */
	int depth;
	struct place caller;
};

struct text {
	struct output_file *file; /* only a file holds entries back, since only it is flushed */
	struct held_entry held;
	bool color;
	bool begun;
	bool headed;
	/* Columns that appear once they are needed. */
	bool tracer_column;
	bool duration_column;
	unsigned int first_tracer;
};

struct text *text_create(bool color)
{
	struct text *text = allocate(1, sizeof(*text));

	if (text)
		text->color = color;
	return text;
}

void text_destroy(struct text *text)
{
	if (text)
		buffer_free(&text->held.line);
	free(text);
}

static void release_held(struct text *text, struct buffer *out)
{
	buffer_append(out, text->held.line.data, text->held.line.size);
	out->failed |= text->held.line.failed;
	text->held.line.size = 0;
}

static void choose_columns(struct text *text, const struct tracer_info *tracer)
{
	if (!text->first_tracer)
		text->first_tracer = tracer->id;
	if (!text->tracer_column && tracer->id != text->first_tracer) {
		text->tracer_column = true;
		text->headed = false;
	}
	if (!text->duration_column && (tracer->returns || tracer->spec.graph.count)) {
		text->duration_column = true;
		text->headed = false;
	}
}

static void emit_heading(struct text *text, struct buffer *out)
{
	paint(out, text->color, PAINT_BOLD);
	buffer_printf(out, "%*s%*s %*s %-*s", TIME_WIDTH, "TIME", CPU_WIDTH, "CPU", TID_WIDTH,
		      "TID", COMM_WIDTH, "COMM");
	if (text->tracer_column)
		buffer_printf(out, "%*s", TRACER_WIDTH, "TRACER");
	if (text->duration_column)
		buffer_printf(out, "%*s", DURATION_WIDTH, "DURATION");
	buffer_puts(out, "  CALL");
	paint(out, text->color, PAINT_OFF);
	buffer_putc(out, '\n');
	text->headed = true;
}

static void emit_cell(struct buffer *out, int64_t number, size_t width)
{
	size_t start = out->size;

	buffer_putc(out, ' ');
	emit_signed(out, number);
	emit_align_right(out, start, width);
}

static void emit_duration_cell(const struct text *text, struct buffer *out, uint64_t duration)
{
	bool color = text->color && duration >= SLOW_CALL;

	paint(out, color, PAINT_YELLOW);

	size_t start = out->size;

	buffer_putc(out, ' ');
	emit_duration(out, duration);
	emit_align_right(out, start, DURATION_WIDTH);
	paint(out, color, PAINT_OFF);
}

static size_t indent_of(const struct event *event)
{
	return 2 + 2 * (size_t)MIN(MAX(event->depth, 0), MAX_INDENT);
}

static void emit_columns(const struct text *text, struct buffer *out, const struct event *event,
			 uint64_t ts)
{
	const struct call *call = event->call;
	size_t start = out->size;

	emit_fixed(out, ts / NS_PER_US, 6);
	emit_align_right(out, start, TIME_WIDTH);
	emit_cell(out, call->cpu, CPU_WIDTH);
	buffer_append(out, call->context == CONTEXT_TASK ? " " : context_name(call->context), 1);
	emit_cell(out, call->tid, TID_WIDTH);
	buffer_putc(out, ' ');
	start = out->size;
	emit_comm(out, ESCAPE_TEXT, call->comm);
	emit_pad(out, start, COMM_WIDTH);
	if (text->tracer_column)
		emit_cell(out, event->tracer->id, TRACER_WIDTH);
	if (event->type == EVENT_RETURN)
		emit_duration_cell(text, out, call->duration);
	else if (text->duration_column)
		emit_repeat(out, ' ', DURATION_WIDTH);
	emit_repeat(out, ' ', indent_of(event));
}

static void emit_function(const struct text *text, struct buffer *out, const struct call *call)
{
	paint(out, text->color, PAINT_CYAN);
	emit_name(out, ESCAPE_TEXT, call->function->name);
	paint(out, text->color, PAINT_OFF);
}

/* `--show filename` puts the string in the place of the pointer. `rest` then lacks that value. */
static void read_argument(struct event *rest, const struct parameter *parameter, struct value *out)
{
	const struct spec_list *show = &rest->tracer->spec.show;

	value_of_parameter(rest->call, parameter, out);
	if (!rest->call->function->prototype->known && out->bits > UINT16_MAX)
		out->kind = VALUE_POINTER;
	for (size_t i = 0; i < show->count; i++) {
		if (event_shows(rest, i) && rest->shown[i].kind != VALUE_ERROR &&
		    !strcmp(show->items[i], parameter->name)) {
			*out = rest->shown[i];
			rest->shown_mask &= ~(1ULL << i);
		}
	}
}

static void emit_arguments(struct buffer *out, struct event *rest)
{
	const struct prototype *prototype = rest->call->function->prototype;

	buffer_putc(out, '(');
	for (size_t i = 0; i < prototype->count; i++) {
		struct value value;

		buffer_puts(out, i ? ", " : "");
		read_argument(rest, &prototype->parameters[i], &value);
		value_emit_named(out, rest->kernel, prototype->parameters[i].name, &value);
	}
	buffer_putc(out, ')');
	module_emit_text(out, rest->call->function->module);
}

static void emit_result(const struct text *text, struct buffer *out, const struct event *event)
{
	struct value value;

	if (!value_of_result(event->call, &value))
		return;

	int number = value_errno(&value);

	buffer_puts(out, " = ");
	paint(out, text->color && number, PAINT_RED);
	value_emit_text(out, event->kernel, &value);
	if (number && errno_name(number) && value.kind != VALUE_POINTER)
		buffer_printf(out, " (%s)", errno_name(number));
	paint(out, text->color && number, PAINT_OFF);
}

/* Inside a tree, the indentation already says who called. */
static void emit_caller(const struct text *text, struct buffer *out, const struct event *event,
			const struct place *caller)
{
	if (event->depth > 0 || !caller->address)
		return;
	/* Without static calls, a tracepoint's probe is called from a loop that says nothing. */
	if (event->call->function->source == SOURCE_TRACEPOINT && caller->name &&
	    !strncmp(caller->name, TRACEPOINT_LOOP, strlen(TRACEPOINT_LOOP)))
		return;
	paint(out, text->color, PAINT_DIM);
	buffer_puts(out, " <- ");
	place_emit(out, ESCAPE_TEXT, caller);
	paint(out, text->color, PAINT_OFF);
}

static void emit_entry(const struct text *text, struct buffer *out, const struct record *record)
{
	const struct event *event = record->event;
	size_t margin = TIME_WIDTH + CPU_WIDTH + 1 + TID_WIDTH + 1 + COMM_WIDTH +
			(text->tracer_column ? TRACER_WIDTH : 0) +
			(text->duration_column ? DURATION_WIDTH : 0);
	struct event rest = *event;

	emit_columns(text, out, event, event->call->ts);
	emit_function(text, out, event->call);
	emit_arguments(out, &rest);
	shown_emit_text(out, &rest);
	emit_caller(text, out, event, record->caller);
	if (event->no_return && !event->call->function->is_instant)
		buffer_puts(out, " (return not traced)");
	buffer_puts(out, event_opens_call(event) ? " {\n" : "\n");
	paint(out, text->color && record->stack_depth, PAINT_DIM);
	stack_emit_text(out, margin + indent_of(event) + 4, record->stack, record->stack_depth);
	paint(out, text->color && record->stack_depth, PAINT_OFF);
}

/* `entry` is the call's own entry if that was not printed. */
static void emit_return(const struct text *text, struct buffer *out, const struct event *event,
			const struct held_entry *entry)
{
	struct event rest = *event;

	emit_columns(text, out, event, entry ? entry->ts : event->call->ts);
	buffer_puts(out, entry ? "" : "} ");
	emit_function(text, out, event->call);
	/* Outside a tree the entry may be far above, among other tasks' lines. */
	if (entry || event->depth < 0)
		emit_arguments(out, &rest);
	emit_result(text, out, event);
	shown_emit_text(out, &rest);
	if (entry)
		emit_caller(text, out, event, &entry->caller);
	buffer_putc(out, '\n');
}

static void emit_message(struct buffer *out, const struct event *event)
{
	emit_name(out, ESCAPE_TEXT, event->kind ? event->kind : "note");
	if (event->message) {
		buffer_puts(out, ": ");
		emit_name(out, ESCAPE_TEXT, event->message);
	}
}

static void emit_custom(const struct text *text, struct buffer *out, const struct event *event)
{
	emit_columns(text, out, event, event->call->ts);
	emit_function(text, out, event->call);
	buffer_puts(out, ": ");
	emit_message(out, event);
	buffer_putc(out, '\n');
}

static bool ends_held_call(const struct held_entry *held, const struct event *event)
{
	return held->line.size && event->type == EVENT_RETURN && held->tracer == event->tracer &&
	       held->function == event->call->function && held->depth == event->depth &&
	       held->task == call_task_key(event->call);
}

static void hold_entry(struct text *text, const struct record *record)
{
	const struct event *event = record->event;
	struct held_entry *held = &text->held;

	held->tracer = event->tracer;
	held->function = event->call->function;
	held->task = call_task_key(event->call);
	held->ts = event->call->ts;
	held->flushed_at = 0;
	held->depth = event->depth;
	held->caller = *record->caller;
	emit_entry(text, &held->line, record);
}

static void emit_call(struct text *text, struct buffer *out, const struct record *record)
{
	const struct event *event = record->event;

	choose_columns(text, event->tracer);
	if (!text->headed)
		emit_heading(text, out);
	if (event->type == EVENT_RETURN)
		emit_return(text, out, event, NULL);
	else if (event->type == EVENT_CUSTOM)
		emit_custom(text, out, event);
	else if (text->file && event_opens_call(event) && !record->stack_depth)
		hold_entry(text, record);
	else
		emit_entry(text, out, record);
}

void text_note(struct buffer *out, bool color, const struct event *event)
{
	if (event->type == EVENT_SUMMARY) {
		text_tracer_title(out, event->tracer);
		buffer_puts(out, ": ");
		text_counters(out, color, &event->tracer->counters);
		return;
	}
	if (event->type == EVENT_LOST) {
		buffer_printf(out, "gap: %llu call%s lost on CPU %u",
			      (unsigned long long)event->count, event->count == 1 ? "" : "s",
			      event->cpu);
		if (event->kind)
			buffer_printf(out, ": %s", event->kind);
	} else if (event->type == EVENT_KERNEL) {
		buffer_puts(out, "new kernel ");
		emit_name(out, ESCAPE_TEXT, event->kernel ? kernel_release(event->kernel) : "");
		buffer_puts(out, ": the clock starts again");
	} else if (event->type == EVENT_END) {
		buffer_puts(out, "end: ");
		emit_message(out, event);
		if (event->status)
			buffer_printf(out, " (status %d)", event->status);
	} else {
		emit_message(out, event);
	}
	if (event->tracer)
		buffer_printf(out, " (tracer %u)", event->tracer->id);
}

static void emit_note(const struct text *text, struct buffer *out, const struct event *event)
{
	bool alarming = event->type == EVENT_LOST || (event->type == EVENT_END && event->status);
	bool color = text->color && event->type != EVENT_SUMMARY;

	paint(out, color, alarming ? PAINT_RED : PAINT_YELLOW);
	buffer_puts(out, "-- ");
	text_note(out, text->color, event);
	paint(out, color, PAINT_OFF);
	buffer_putc(out, '\n');
}

void text_render(struct text *text, struct buffer *out, const struct record *record)
{
	const struct event *event = record->event;

	if (ends_held_call(&text->held, event)) {
		text->held.line.size = 0;
		emit_return(text, out, event, &text->held);
		return;
	}
	release_held(text, out);
	if (event_is_call(event)) {
		emit_call(text, out, record);
	} else if (event->type == EVENT_START) {
		for (size_t i = 0; i < event->tracer_count; i++)
			if (!event->tracers[i]->aggregates)
				choose_columns(text, event->tracers[i]);
	} else if (event->type == EVENT_AGGREGATE) {
		buffer_puts(out, text->begun ? "\n" : "");
		text_aggregate(out, text->color, event);
		text->headed = false;
	} else if (event->type != EVENT_RETIRE) {
		emit_note(text, out, event);
	}
	text->begun |= event->type != EVENT_START;
}

static void *create(struct output_file *file, const struct output_options *options)
{
	struct text *text = text_create(!options->no_color && output_wants_color(file->descriptor));

	if (text)
		text->file = file;
	return text;
}

static void destroy(void *state)
{
	text_destroy(state);
}

static void send_record(void *state, const struct record *record)
{
	struct text *text = state;

	text_render(text, &text->file->pending, record);
}

static void release(void *state, bool everything)
{
	struct text *text = state;
	struct held_entry *held = &text->held;

	if (!held->line.size)
		return;
	if (!held->flushed_at)
		held->flushed_at = now_ns();
	if (everything || now_ns() - held->flushed_at >= LONGEST_HOLD_NS)
		release_held(text, &text->file->pending);
}

const struct format format_text = {
	.name = "text",
	.endings = { ".txt", ".log", ".out" },
	.create = create,
	.destroy = destroy,
	.send = send_record,
	.release = release,
};
