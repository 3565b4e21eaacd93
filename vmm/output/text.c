#include "vmm/output/text.h"

#include "vmm/output/format.h"
#include "vmm/output/origins.h"
#include "vmm/output/parts.h"
#include "vmm/output/text_call.h"

#define TIME_WIDTH 12
#define TIME_OF_DAY_WIDTH 15
#define CPU_WIDTH 4
#define TID_WIDTH 7
#define COMM_WIDTH 15
#define TRACER_WIDTH 7
#define DURATION_WIDTH 9
#define MAX_INDENT 64

#define NO_DATE (-1)
#define SLOW_CALL NS_PER_MS
#define LONGEST_HOLD_NS (100 * NS_PER_MS)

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
	struct text_settings settings;
	int day; /* of the last date that was written: 0 for none, or NO_DATE */
	bool begun;
	bool headed;
	/* Columns that appear once they are needed. */
	bool tracer_column;
	bool duration_column;
	unsigned int first_tracer;
};

struct text *text_create(struct text_settings settings)
{
	struct text *text = allocate(1, sizeof(*text));

	if (text)
		text->settings = settings;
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

static size_t time_width(const struct text *text)
{
	return text->settings.clock ? TIME_OF_DAY_WIDTH : TIME_WIDTH;
}

/* Times of day need a date, once for each day. */
static void emit_date(struct text *text, struct buffer *out, uint64_t ts)
{
	struct tm date;
	bool known = wall_clock_at(text->settings.clock, ts, &date, &(unsigned int){ 0 });
	int day = known ? date.tm_year * 366 + date.tm_yday : NO_DATE;

	if (day == text->day)
		return;
	text->day = day;
	if (known)
		buffer_printf(out, "-- %d-%02d-%02d by the guest's clock, in UTC\n",
			      date.tm_year + 1900, date.tm_mon + 1, date.tm_mday);
	else
		buffer_puts(out,
			    "-- the guest's time of day cannot be read: seconds since its boot\n");
}

static void emit_time(const struct text *text, struct buffer *out, uint64_t ts)
{
	size_t start = out->size;
	unsigned int microseconds;
	struct tm time;

	if (text->settings.clock && wall_clock_at(text->settings.clock, ts, &time, &microseconds))
		buffer_printf(out, "%02d:%02d:%02d.%06u", time.tm_hour, time.tm_min, time.tm_sec,
			      microseconds);
	else
		emit_fixed(out, ts / NS_PER_US, 6);
	emit_align_right(out, start, time_width(text));
}

static void emit_heading(struct text *text, struct buffer *out)
{
	paint(out, text->settings.color, PAINT_BOLD);
	buffer_printf(out, "%*s%*s %*s %-*s", (int)time_width(text), "TIME", CPU_WIDTH, "CPU",
		      TID_WIDTH, "TID", COMM_WIDTH, "COMM");
	if (text->tracer_column)
		buffer_printf(out, "%*s", TRACER_WIDTH, "TRACER");
	if (text->duration_column)
		buffer_printf(out, "%*s", DURATION_WIDTH, "DURATION");
	buffer_puts(out, "  CALL");
	paint(out, text->settings.color, PAINT_OFF);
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
	bool color = text->settings.color && duration >= SLOW_CALL;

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

	emit_time(text, out, ts);
	emit_cell(out, call->cpu, CPU_WIDTH);
	buffer_append(out, call->context == CONTEXT_TASK ? " " : context_name(call->context), 1);
	emit_cell(out, call->tid, TID_WIDTH);
	buffer_putc(out, ' ');

	size_t start = out->size;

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

static size_t margin_of(const struct text *text, const struct event *event)
{
	return time_width(text) + CPU_WIDTH + 1 + TID_WIDTH + 1 + COMM_WIDTH +
	       (text->tracer_column ? TRACER_WIDTH : 0) +
	       (text->duration_column ? DURATION_WIDTH : 0) + indent_of(event);
}

static void emit_entry(const struct text *text, struct buffer *out, const struct record *record)
{
	const struct event *event = record->event;
	bool color = text->settings.color;
	size_t start = out->size;

	emit_columns(text, out, event, event->call->ts);
	text_call(out, &(struct call_line){ .event = event,
					    .caller = record->caller,
					    .start = start,
					    .color = color,
					    .has_arguments = true });
	buffer_putc(out, '\n');
	paint(out, color && record->stack_depth, PAINT_DIM);
	stack_emit_text(out, margin_of(text, event) + 4, record->stack, record->stack_depth);
	paint(out, color && record->stack_depth, PAINT_OFF);
}

static void emit_error_lines(const struct text *text, struct buffer *out,
			     const struct record *record)
{
	const struct source_lines *lines = record->error_lines;

	for (size_t i = 0; lines && i < lines->count; i++) {
		emit_repeat(out, ' ', margin_of(text, record->event) + 2);
		paint(out, text->settings.color, PAINT_RED);
		buffer_printf(out, "-%s is written in ",
			      errno_name(call_errno(record->event->call)));
		line_emit_text(out, &lines->items[i], NULL);
		paint(out, text->settings.color, PAINT_OFF);
		buffer_putc(out, '\n');
	}
}

/* `entry` is the call's own entry if that was not printed. */
static void emit_return(const struct text *text, struct buffer *out, const struct record *record,
			const struct held_entry *entry)
{
	const struct event *event = record->event;
	bool has_failed = event->depth > 0 && record->caller->source && call_errno(event->call);
	size_t start = out->size;

	emit_columns(text, out, event, entry ? entry->ts : event->call->ts);
	buffer_puts(out, entry ? "" : "} ");
	/* Outside a tree the entry may be far above, among other tasks' lines. */
	text_call(out, &(struct call_line){ .event = event,
					    .caller = entry ? &entry->caller : NULL,
					    .failed_at = has_failed ? record->caller : NULL,
					    .start = start,
					    .color = text->settings.color,
					    .has_arguments = entry || event->depth < 0 });
	buffer_putc(out, '\n');
	emit_error_lines(text, out, record);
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
	paint(out, text->settings.color, PAINT_CYAN);
	emit_name(out, ESCAPE_TEXT, event->call->function->name);
	paint(out, text->settings.color, PAINT_OFF);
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
	if (text->settings.clock)
		emit_date(text, out, event->call->ts);
	if (!text->headed)
		emit_heading(text, out);
	if (event->type == EVENT_RETURN)
		emit_return(text, out, record, NULL);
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
		text_counters(out, color, event->tracer);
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

/* Behind the last comma of the line that begins at `start`. */
static void break_line(struct buffer *out, size_t start)
{
	const char *comma = out->failed ? NULL : memrchr(out->data + start, ',', out->size - start);
	AUTO_BUFFER rest = { 0 };

	if (!comma)
		return;
	buffer_append(&rest, comma + 1, out->data + out->size - comma - 1);
	out->size -= rest.size;
	buffer_printf(out, "\n--  %s", buffer_text(&rest));
}

/* The counters get a line of their own where they would not fit behind the title. */
static void emit_summary(const struct text *text, struct buffer *out, const struct event *event)
{
	size_t start = out->size;

	buffer_puts(out, "-- ");
	text_note(out, text->settings.color, event);
	if (text_width(out, start) > TEXT_WIDTH) {
		out->size = start;
		buffer_puts(out, "-- ");
		text_tracer_title(out, event->tracer);
		buffer_puts(out, ":\n");
		start = out->size;
		buffer_puts(out, "--   ");
		text_counters(out, text->settings.color, event->tracer);
		if (text_width(out, start) > TEXT_WIDTH)
			break_line(out, start);
	}
	buffer_putc(out, '\n');
}

static void emit_note(const struct text *text, struct buffer *out, const struct event *event)
{
	bool alarming = event->type == EVENT_LOST || (event->type == EVENT_END && event->status);
	bool color = text->settings.color;

	paint(out, color, alarming ? PAINT_RED : PAINT_YELLOW);
	buffer_puts(out, "-- ");
	text_note(out, color, event);
	paint(out, color, PAINT_OFF);
	buffer_putc(out, '\n');
}

void text_render(struct text *text, struct buffer *out, const struct record *record)
{
	const struct event *event = record->event;

	if (ends_held_call(&text->held, event)) {
		text->held.line.size = 0;
		emit_return(text, out, record, &text->held);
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
		text_aggregate(out, &text->settings, event);
		text->headed = false;
	} else if (event->type == EVENT_SUMMARY) {
		emit_summary(text, out, event);
	} else if (event->type != EVENT_RETIRE) {
		emit_note(text, out, event);
	}
	text->begun |= event->type != EVENT_START;
}

static void *create(struct output_file *file, const struct output_options *options)
{
	struct text *text = text_create((struct text_settings){
		.color = !options->no_color && output_wants_color(file->descriptor),
		.rows = options->text.rows,
		.clock = options->clock,
	});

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
