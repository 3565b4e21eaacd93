/*
 * Metrics for Prometheus. Where OpenMetrics and the older text format differ, this keeps to the
 * older, which node_exporter's textfile collector reads: a counter's TYPE line has the "_total".
 */
#include <ctype.h>

#include "vmm/base/map.h"
#include "vmm/output/format.h"
#include "vmm/output/labels.h"
#include "vmm/output/values.h"
#include "vmm/trace/gaps.h"

/* Durations always have the buckets from 127 ns to 68 s, so that those of many guests add up. */
#define FIRST_TIME_BUCKET 8
#define LAST_TIME_BUCKET 37

/* exotrace_guest_up comes last, where the undertaker and the systemd unit find it. */
#define ENDING_UP "} 1\n# EOF\n"
#define ENDING_DOWN "} 0\n# EOF\n"

struct series {
	__int128 sum;
	uint64_t count;
	uint64_t buckets[]; /* of a histogram */
};

struct metered {
	struct buffer labels; /* the tracer's own */
	struct map series; /* all the labels of a row, to its struct series */
	struct tracer_counters counters;
	bool aggregates, histogram, time, muted;
};

struct metrics {
	struct output_file *file;
	const struct spec_list *labels;
	struct map tracers; /* an id, to its struct metered */
	bool guest_up;
};

struct row_context {
	struct metered *metered;
	const struct tracer_info *tracer;
	struct buffer names; /* of the keys as labels, each with a NUL */
	struct buffer labels;
	struct buffer text;
	bool failed;
};

/* Moves `text`, which is valid UTF-8 without newlines, to `out` as a label's value. */
static void emit_label_value(struct buffer *out, struct buffer *text)
{
	buffer_puts(out, "=\"");
	for (size_t i = 0; i < text->size; i++) {
		if (text->data[i] == '"' || text->data[i] == '\\')
			buffer_putc(out, '\\');
		buffer_putc(out, text->data[i]);
	}
	buffer_putc(out, '"');
	out->failed |= text->failed;
	text->size = 0;
}

static void emit_label(struct buffer *out, const char *key, const char *value)
{
	AUTO_BUFFER text = { 0 };

	buffer_putc(out, ',');
	buffer_append(out, key, label_key_length(key));
	emit_name(&text, ESCAPE_TEXT, value);
	emit_label_value(out, &text);
}

static void emit_run_labels(struct buffer *out, const struct spec_list *labels)
{
	for (size_t i = 0; i < labels->count; i++)
		if (label_wins(labels, i))
			emit_label(out, labels->items[i], strchr(labels->items[i], '=') + 1);
}

static void begin_metering(const struct metrics *metrics, struct metered *metered,
			   const struct tracer_info *tracer)
{
	metered->aggregates = tracer->aggregates;
	metered->histogram = tracer->spec.hist;
	metered->time = tracer_measures_time(tracer);
	metered->series.value_size =
		sizeof(struct series) +
		(metered->histogram ? AGGREGATE_BUCKETS * sizeof(uint64_t) : 0);
	buffer_printf(&metered->labels, "tracer=\"%u\"", tracer->id);
	if (tracer->spec.name)
		emit_label(&metered->labels, "name", tracer->spec.name);
	emit_run_labels(&metered->labels, metrics->labels);
}

static struct metered *meter(struct metrics *metrics, const struct tracer_info *tracer)
{
	struct metered *metered = map_get(&metrics->tracers, &tracer->id, sizeof(tracer->id));

	if (metered && !metered->labels.size)
		begin_metering(metrics, metered, tracer);
	metrics->file->stale = true;
	if (metered && !metered->labels.failed)
		return metered;
	metrics->file->pending.failed = true;
	return NULL;
}

static void update(void *state, const struct tracer_info *tracer)
{
	struct metered *metered = meter(state, tracer);

	if (metered) {
		metered->counters = tracer->counters;
		metered->muted = tracer->muted;
	}
}

static bool name_is_used(const struct buffer *names, const char *name)
{
	for (size_t at = 0; at < names->size; at += strlen(names->data + at) + 1)
		if (!strcmp(names->data + at, name))
			return true;
	return false;
}

/* "file->f_mode" becomes file_f_mode, with "key_" before it for as long as it cannot be used. */
static void add_key_name(struct buffer *names, const struct spec_list *labels, const char *key)
{
	AUTO_BUFFER words = { 0 };
	AUTO_BUFFER name = { 0 };

	for (bool gap = false; *key; key++) {
		bool letter = isalnum((unsigned char)*key);

		buffer_puts(&words, letter && gap && words.size ? "_" : "");
		if (letter)
			buffer_putc(&words, (char)tolower((unsigned char)*key));
		gap = !letter;
	}
	for (size_t prefixes = !isalpha((unsigned char)*buffer_text(&words));; prefixes++) {
		name.size = 0;
		for (size_t i = 0; i < prefixes; i++)
			buffer_puts(&name, "key_");
		buffer_puts(&name, buffer_text(&words));

		const char *text = buffer_text(&name);

		names->failed |= name.failed;
		if (names->failed || !(label_is_taken(labels, text) || name_is_used(names, text)))
			break;
	}
	buffer_append(names, buffer_text(&name), strlen(buffer_text(&name)) + 1);
}

static void emit_row_labels(struct row_context *rows, const struct aggregate_row *row)
{
	struct buffer *out = &rows->labels;
	const char *name = rows->names.data;

	out->size = 0;
	buffer_append(out, rows->metered->labels.data, rows->metered->labels.size);
	if (row_is_overflow(rows->tracer, row))
		buffer_puts(out, ",overflow=\"true\"");
	for (size_t i = 0; row->keys && i < rows->tracer->keys.count; i++) {
		buffer_printf(out, ",%s", name);
		name += strlen(name) + 1;
		value_emit_key(&rows->text, ESCAPE_TEXT, &row->keys[i]);
		emit_label_value(out, &rows->text);
	}
}

/* Rows whose keys read the same are added up, since a collector refuses a series twice over. */
static void take_row(void *context, const struct aggregate_row *row)
{
	struct row_context *rows = context;

	emit_row_labels(rows, row);

	struct series *series =
		map_get(&rows->metered->series, rows->labels.data, rows->labels.size);

	rows->failed |= !series || rows->labels.failed;
	if (!series)
		return;
	series->count += row->count;
	series->sum += row->sum;
	for (size_t i = 0; rows->metered->histogram && row->buckets && i < AGGREGATE_BUCKETS; i++)
		series->buckets[i] += row->buckets[i];
}

static void take_aggregate(struct metrics *metrics, const struct event *event)
{
	const struct tracer_info *tracer = event->tracer;
	struct row_context rows = { .metered = meter(metrics, tracer), .tracer = tracer };

	if (!rows.metered)
		return;
	for (size_t i = 0; i < tracer->keys.count; i++)
		add_key_name(&rows.names, metrics->labels, tracer->keys.items[i]);
	map_sweep(&rows.metered->series, NULL);
	if (rows.names.failed || aggregate_each(event->aggregate, take_row, &rows) || rows.failed)
		metrics->file->pending.failed = true;
	buffer_free(&rows.names);
	buffer_free(&rows.labels);
	buffer_free(&rows.text);
}

static void take_guest(void *state, bool up)
{
	struct metrics *metrics = state;

	metrics->file->stale |= up != metrics->guest_up;
	metrics->guest_up = up;
}

static void send_record(void *state, const struct record *record)
{
	const struct event *event = record->event;

	if (event->type == EVENT_AGGREGATE)
		take_aggregate(state, event);
	else if (event->type == EVENT_SUMMARY)
		update(state, event->tracer);
	else if (event->type == EVENT_START || event->type == EVENT_END)
		take_guest(state, event->type == EVENT_START);
	for (size_t i = 0; event->type == EVENT_START && i < event->tracer_count; i++)
		update(state, event->tracers[i]);
}

/* Leaves the labels open. */
static void begin_sample(struct buffer *out, const char *name, const char *suffix,
			 const char *labels, size_t size)
{
	buffer_printf(out, "%s%s{", name, suffix);
	buffer_append(out, labels, size);
}

static void end_sample(struct buffer *out, uint64_t value)
{
	buffer_puts(out, "} ");
	emit_unsigned(out, value);
	buffer_putc(out, '\n');
}

static void emit_single(struct buffer *out, const char *name, const struct metered *metered,
			uint64_t value)
{
	begin_sample(out, name, "", metered->labels.data, metered->labels.size);
	end_sample(out, value);
}

static void emit_calls(struct output_file *file, const char *name, const struct metered *metered)
{
	if (!metered->aggregates)
		emit_single(&file->pending, name, metered, metered->counters.delivered);
	for (size_t i = 0; i < metered->series.entries.count; i++) {
		const struct map_entry *entry = metered->series.entries.items[i];

		begin_sample(&file->pending, name, "", entry->key, entry->key_size);
		end_sample(&file->pending, ((const struct series *)entry->value)->count);
	}
}

static void emit_quantity(struct buffer *out, bool is_time, __int128 quantity)
{
	if (is_time && quantity >= 0) {
		emit_wide(out, quantity / NS_PER_SECOND);
		buffer_printf(out, ".%09u", (unsigned int)(quantity % NS_PER_SECOND));
	} else {
		emit_wide(out, quantity);
	}
}

static void emit_histogram(struct buffer *out, const char *name, const struct metered *metered,
			   const struct map_entry *entry, const size_t range[2])
{
	const struct series *series = (const void *)entry->value;
	uint64_t below = 0;

	for (size_t i = 0; i <= range[1]; i++) {
		below += series->buckets[i];
		if (i < range[0])
			continue;
		begin_sample(out, name, "_bucket", entry->key, entry->key_size);
		buffer_puts(out, ",le=\"");
		emit_quantity(out, metered->time, bucket_max(i));
		buffer_putc(out, '"');
		end_sample(out, below);
	}
	begin_sample(out, name, "_bucket", entry->key, entry->key_size);
	buffer_puts(out, ",le=\"+Inf\"");
	end_sample(out, series->count);
	begin_sample(out, name, "_count", entry->key, entry->key_size);
	end_sample(out, series->count);
	begin_sample(out, name, "_sum", entry->key, entry->key_size);
	buffer_puts(out, "} ");
	emit_quantity(out, metered->time, series->sum);
	buffer_putc(out, '\n');
}

/* All the rows of a tracer get the same buckets. */
static void emit_histograms(struct output_file *file, const char *name,
			    const struct metered *metered)
{
	const struct map *table = &metered->series;
	size_t range[2] = { AGGREGATE_BUCKETS, 0 };

	for (size_t row = 0; row < table->entries.count; row++) {
		const struct series *series = map_value(table, row);

		for (size_t i = 0; i < AGGREGATE_BUCKETS; i++) {
			range[0] = series->buckets[i] ? MIN(range[0], i) : range[0];
			range[1] = series->buckets[i] ? MAX(range[1], i) : range[1];
		}
	}
	if (metered->time) {
		range[0] = FIRST_TIME_BUCKET;
		range[1] = LAST_TIME_BUCKET;
	}
	for (size_t row = 0; row < table->entries.count; row++) {
		emit_histogram(&file->pending, name, metered, table->entries.items[row], range);
		if (file->pending.size >= WRITE_AT)
			file_flush(file);
	}
}

static void emit_durations(struct output_file *file, const char *name,
			   const struct metered *metered)
{
	if (metered->time)
		emit_histograms(file, name, metered);
}

static void emit_values(struct output_file *file, const char *name, const struct metered *metered)
{
	if (metered->histogram && !metered->time)
		emit_histograms(file, name, metered);
}

static void emit_complete(struct output_file *file, const char *name, const struct metered *metered)
{
	emit_single(&file->pending, name, metered, metered->counters.complete);
}

static void emit_muted(struct output_file *file, const char *name, const struct metered *metered)
{
	emit_single(&file->pending, name, metered, metered->muted);
}

static const struct family {
	const char *name, *type, *help;
	void (*emit)(struct output_file *file, const char *name, const struct metered *metered);
} families[] = {
	{ "exotrace_calls_total", "counter", "Calls that matched a tracer.", emit_calls },
	{ "exotrace_duration_seconds", "histogram", "How long calls took.", emit_durations },
	{ "exotrace_value", "histogram", "Values of a tracer's expression.", emit_values },
	{ "exotrace_complete", "gauge", "1 as long as a tracer has had no gap.", emit_complete },
	{ "exotrace_muted", "gauge", "1 while some of a tracer's sites are off.", emit_muted },
};

static void begin_family(struct buffer *out, const char *name, const char *type, const char *help)
{
	buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void emit_gaps(const struct metrics *metrics, const struct gap_kind *kind)
{
	struct buffer *out = &metrics->file->pending;

	begin_family(out, kind->metric, "counter", kind->help);
	for (size_t i = 0; i < metrics->tracers.entries.count; i++) {
		const struct metered *metered = map_value(&metrics->tracers, i);

		begin_sample(out, kind->metric, "", metered->labels.data, metered->labels.size);
		buffer_puts(out, "} ");
		emit_quantity(out, kind->is_time, gap_size(kind, &metered->counters));
		buffer_putc(out, '\n');
	}
}

static void end_with_guest_up(const struct metrics *metrics)
{
	struct buffer *out = &metrics->file->pending;
	AUTO_BUFFER labels = { 0 };

	emit_run_labels(&labels, metrics->labels);
	buffer_consume(&labels, labels.size ? strlen(",") : 0);
	out->failed |= labels.failed;
	begin_family(out, "exotrace_guest_up", "gauge", "1 while vmm traces a running kernel.");
	begin_sample(out, "exotrace_guest_up", "", labels.data, labels.size);
	buffer_puts(out, metrics->guest_up ? ENDING_UP : ENDING_DOWN);
}

static void write_whole(void *state, bool last)
{
	const struct metrics *metrics = state;
	struct output_file *file = metrics->file;

	for (const struct family *family = families; family < families + ARRAY_SIZE(families);
	     family++) {
		begin_family(&file->pending, family->name, family->type, family->help);
		for (size_t i = 0; i < metrics->tracers.entries.count; i++)
			family->emit(file, family->name, map_value(&metrics->tracers, i));
	}
	for_each_gap_kind(kind)
		emit_gaps(metrics, kind);
	end_with_guest_up(metrics);
}

static void *create(struct output_file *file, const struct output_options *options)
{
	struct metrics *metrics = allocate(1, sizeof(*metrics));

	if (metrics)
		*metrics = (struct metrics){ .file = file,
					     .labels = &options->labels,
					     .tracers.value_size = sizeof(struct metered) };
	return metrics;
}

static void destroy(void *state)
{
	struct metrics *metrics = state;

	for (size_t i = 0; i < metrics->tracers.entries.count; i++) {
		struct metered *metered = map_value(&metrics->tracers, i);

		buffer_free(&metered->labels);
		map_free(&metered->series);
	}
	map_free(&metrics->tracers);
	free(metrics);
}

const struct format format_openmetrics = {
	.name = "openmetrics",
	.endings = { ".prom" },
	.live = true,
	.create = create,
	.destroy = destroy,
	.send = send_record,
	.update = update,
	.guest = take_guest,
	.endings_of_file = { ENDING_UP, ENDING_DOWN },
	.write_whole = write_whole,
};
