/* The text format's counts, histograms and summaries. */
#include "proto/probe.h"
#include "vmm/output/text.h"
#include "vmm/output/values.h"
#include "vmm/trace/gaps.h"

#define BAR_WIDTH 40
#define COUNT_WIDTH 10
#define RANGE_WIDTH 18
#define MAX_KEY_COLUMNS 16
#define MAX_KEY_WIDTH 48
#define MAX_TITLE_PATTERNS 3

struct chart {
	struct buffer *out;
	const struct tracer_info *tracer;
	bool color;
	uint64_t most_rows;
	size_t rows; /* that this pass has met */
	size_t rows_left_out;
	uint64_t calls_left_out;
	uint64_t highest;
	size_t widths[MAX_KEY_COLUMNS];
	struct buffer cell;
};

void text_tracer_title(struct buffer *out, const struct tracer_info *tracer)
{
	const struct spec_list *patterns = &tracer->spec.functions;

	buffer_printf(out, "tracer %u (", tracer->id);
	if (tracer->spec.name)
		emit_name(out, ESCAPE_TEXT, tracer->spec.name);
	for (size_t i = 0; !tracer->spec.name && i < patterns->count; i++) {
		buffer_puts(out, i ? "," : "");
		if (i == MAX_TITLE_PATTERNS) {
			buffer_puts(out, "...");
			break;
		}
		emit_name(out, ESCAPE_TEXT, patterns->items[i]);
	}
	buffer_putc(out, ')');
}

static void emit_counter(struct buffer *out, uint64_t count, const char *what)
{
	if (count)
		buffer_printf(out, ", %llu %s", (unsigned long long)count, what);
}

/* Only a function can be inlined. */
static bool names_functions(const struct spec *spec)
{
	struct spec_problem problem;
	struct probe probe;

	for (size_t i = 0; i < spec->functions.count; i++)
		if (!probe_parse(&probe, spec->functions.items[i], &problem) ||
		    probe.kind == PROBE_FUNCTION || probe.kind == PROBE_EITHER)
			return true;
	return spec->graph.count;
}

void text_counters(struct buffer *out, bool color, const struct tracer_info *tracer)
{
	const struct tracer_counters *counters = &tracer->counters;

	buffer_printf(out, "%llu call%s, %llu delivered", (unsigned long long)counters->hits,
		      counters->hits == 1 ? "" : "s", (unsigned long long)counters->delivered);
	emit_counter(out, counters->filtered, "filtered out");
	emit_counter(out, counters->in_flight, "not yet returned");
	if (counters->complete) {
		buffer_puts(out, ", none lost");
		if (names_functions(&tracer->spec))
			buffer_puts(out, " that reached the function's own code");
		return;
	}
	paint(out, color, PAINT_RED);
	for_each_gap_kind(kind) {
		uint64_t size = gap_size(kind, counters);

		if (size && kind->is_time) {
			buffer_printf(out, ", %s ", kind->words);
			emit_duration(out, size);
		} else {
			emit_counter(out, size, kind->words);
		}
	}
	buffer_puts(out, ": INCOMPLETE");
	paint(out, color, PAINT_OFF);
}

static void emit_count_and_bar(const struct chart *chart, uint64_t count, uint64_t highest)
{
	size_t length = highest ? (unsigned __int128)count * BAR_WIDTH / highest : 0;

	if (count && !length)
		length = 1;
	buffer_printf(chart->out, " %*llu |", COUNT_WIDTH, (unsigned long long)count);
	paint(chart->out, chart->color, PAINT_CYAN);
	emit_repeat(chart->out, '#', length);
	paint(chart->out, chart->color, PAINT_OFF);
	emit_repeat(chart->out, ' ', BAR_WIDTH - length);
	buffer_putc(chart->out, '|');
}

/* The overflow row is always there, since it says that the others are not all. */
static bool take_row(struct chart *chart, const struct aggregate_row *row)
{
	return ++chart->rows <= chart->most_rows || row_is_overflow(chart->tracer, row);
}

static void measure_row(void *context, const struct aggregate_row *row)
{
	struct chart *chart = context;

	if (!take_row(chart, row)) {
		chart->rows_left_out++;
		chart->calls_left_out += row->count;
		return;
	}
	chart->highest = MAX(chart->highest, row->count);
	for (size_t i = 0; row->keys && i < MIN(chart->tracer->keys.count, MAX_KEY_COLUMNS); i++) {
		chart->cell.size = 0;
		value_emit_key(&chart->cell, ESCAPE_TEXT, &row->keys[i]);

		size_t width = emit_width(chart->cell.data, chart->cell.size);

		chart->widths[i] = MAX(chart->widths[i], MIN(width, MAX_KEY_WIDTH));
	}
}

static void emit_stack_keys(const struct chart *chart, const struct aggregate_row *row)
{
	for (size_t i = 0; row->keys && i < chart->tracer->keys.count; i++) {
		const char *name;
		size_t length, offset = 0;

		while (row->keys[i].kind == VALUE_STACK &&
		       value_next_frame(&row->keys[i], &offset, &name, &length)) {
			emit_repeat(chart->out, ' ', COUNT_WIDTH + 3);
			emit_escaped(chart->out, ESCAPE_TEXT, name, length);
			buffer_putc(chart->out, '\n');
		}
	}
}

static void emit_count_row(const struct chart *chart, const struct aggregate_row *row)
{
	struct buffer *out = chart->out;
	size_t start = 0, width = 0;

	emit_count_and_bar(chart, row->count, chart->highest);
	if (row_is_overflow(chart->tracer, row))
		buffer_puts(out, " (other keys: the table is full)");
	for (size_t i = 0; row->keys && i < chart->tracer->keys.count; i++) {
		if (row->keys[i].kind == VALUE_STACK)
			continue;
		emit_pad(out, start ? start : out->size, width);
		buffer_putc(out, ' ');
		start = out->size;
		width = i < MAX_KEY_COLUMNS ? chart->widths[i] + 1 : 0;
		value_emit_key(out, ESCAPE_TEXT, &row->keys[i]);
	}
	buffer_putc(out, '\n');
	emit_stack_keys(chart, row);
}

static void emit_sample(const struct chart *chart, __int128 sample)
{
	if (tracer_measures_time(chart->tracer) && sample >= 0 && sample <= UINT64_MAX)
		emit_duration(chart->out, sample);
	else
		emit_wide(chart->out, sample);
}

/* A power of two, or 0. */
static void emit_bound(const struct chart *chart, __int128 bound)
{
	size_t unit = 0;

	if (tracer_measures_time(chart->tracer)) {
		emit_sample(chart, bound);
		return;
	}
	for (; bound >= 1024; bound /= 1024)
		unit++;
	emit_wide(chart->out, bound);
	if (unit)
		buffer_putc(chart->out, "KMGTPE"[unit - 1]);
}

static void emit_range(const struct chart *chart, size_t bucket)
{
	struct buffer *out = chart->out;
	size_t start = out->size;

	/* The first three buckets hold no range of positive numbers. */
	buffer_puts(out, bucket > 2 ? "[" : bucket ? "" : "< ");
	emit_bound(chart, bucket ? bucket_min(bucket) : 0);
	if (bucket > 2) {
		buffer_puts(out, ", ");
		emit_bound(chart, bucket_min(bucket + 1));
		buffer_putc(out, ')');
	}
	emit_align_right(out, start, RANGE_WIDTH);
}

static void emit_histogram_title(const struct chart *chart, const struct aggregate_row *row)
{
	struct buffer *out = chart->out;

	buffer_puts(out,
		    row_is_overflow(chart->tracer, row) ? "other keys (the table is full), " : "");
	for (size_t i = 0; row->keys && i < chart->tracer->keys.count; i++) {
		if (row->keys[i].kind == VALUE_STACK)
			continue;
		value_emit_named(out, NULL, chart->tracer->keys.items[i], &row->keys[i]);
		buffer_puts(out, ", ");
	}
	buffer_printf(out, "%llu call%s, mean ", (unsigned long long)row->count,
		      row->count == 1 ? "" : "s");
	emit_sample(chart, row->count ? row->sum / row->count : 0);
	buffer_puts(out, ", total ");
	emit_sample(chart, row->sum);
	buffer_putc(out, '\n');
	emit_stack_keys(chart, row);
}

static void emit_histogram(const struct chart *chart, const struct aggregate_row *row)
{
	size_t first = AGGREGATE_BUCKETS, last = 0;
	uint64_t highest = 0;

	for (size_t i = 0; i < AGGREGATE_BUCKETS; i++) {
		if (row->buckets[i]) {
			first = MIN(first, i);
			last = i;
			highest = MAX(highest, row->buckets[i]);
		}
	}
	buffer_putc(chart->out, '\n');
	emit_histogram_title(chart, row);
	for (size_t i = first; i <= last; i++) {
		emit_range(chart, i);
		emit_count_and_bar(chart, row->buckets[i], highest);
		buffer_putc(chart->out, '\n');
	}
}

static void emit_row(void *context, const struct aggregate_row *row)
{
	if (!take_row(context, row))
		return;
	if (row->buckets)
		emit_histogram(context, row);
	else
		emit_count_row(context, row);
}

static void emit_chart_time(struct buffer *out, const struct wall_clock *clock, uint64_t ts)
{
	char text[sizeof("2000-01-01 00:00:00 UTC")];
	struct tm time;

	if (clock && wall_clock_at(clock, ts, &time, &(unsigned int){ 0 }) &&
	    strftime(text, sizeof(text), "%F %T UTC", &time)) {
		buffer_puts(out, text);
		return;
	}
	emit_fixed(out, ts / NS_PER_MS, 3);
	buffer_puts(out, clock ? "s (the time of day cannot be read)" : "s");
}

static void emit_chart_title(const struct chart *chart, const struct wall_clock *clock, uint64_t ts)
{
	const struct tracer_info *tracer = chart->tracer;
	struct buffer *out = chart->out;

	paint(out, chart->color, PAINT_BOLD);
	text_tracer_title(out, tracer);
	buffer_puts(out, tracer->spec.hist ? ": histogram of " : ": ");
	emit_name(out, ESCAPE_TEXT, tracer->spec.hist ? tracer->spec.hist : "calls");
	for (size_t i = 0; i < tracer->keys.count; i++) {
		buffer_puts(out, i ? ", " : " by ");
		emit_name(out, ESCAPE_TEXT, tracer->keys.items[i]);
	}
	if (ts) {
		buffer_puts(out, ", up to ");
		emit_chart_time(out, clock, ts);
	}
	paint(out, chart->color, PAINT_OFF);
	buffer_putc(out, '\n');
}

void text_aggregate(struct buffer *out, const struct text_settings *settings,
		    const struct event *event)
{
	struct chart chart = { .out = out,
			       .tracer = event->tracer,
			       .color = settings->color,
			       .most_rows = settings->rows ?: UINT64_MAX };

	emit_chart_title(&chart, settings->clock, event->ts);
	if (aggregate_each(event->aggregate, measure_row, &chart))
		out->failed = true;
	chart.rows = 0;
	if (aggregate_each(event->aggregate, emit_row, &chart))
		out->failed = true;
	if (!chart.rows)
		buffer_puts(out, "  (no calls)\n");
	if (chart.rows_left_out)
		buffer_printf(out, "  (%zu more row%s left out, with %llu call%s)\n",
			      chart.rows_left_out, chart.rows_left_out == 1 ? "" : "s",
			      (unsigned long long)chart.calls_left_out,
			      chart.calls_left_out == 1 ? "" : "s");
	buffer_free(&chart.cell);
}
