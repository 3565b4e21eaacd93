#include "vmm/output/jsonl.h"

#include <time.h>

#include "vmm/output/format.h"
#include "vmm/output/jsonl_calls.h"
#include "vmm/output/labels.h"
#include "vmm/output/parts.h"
#include "vmm/trace/gaps.h"

struct jsonl {
	struct output_file *file;
	struct spec_list labels;
	struct jsonl_calls calls;
};

struct row_context {
	struct buffer *out;
	const struct event *event;
};

struct jsonl *jsonl_create(const struct spec_list *labels)
{
	struct jsonl *jsonl = allocate(1, sizeof(*jsonl));

	if (jsonl && labels)
		jsonl->labels = *labels;
	return jsonl;
}

void jsonl_destroy(struct jsonl *jsonl)
{
	if (jsonl)
		jsonl_calls_clear(&jsonl->calls);
	free(jsonl);
}

void jsonl_function(struct buffer *out, const struct function *function)
{
	emit_member_string(out, "fn", function->name);
	emit_member_string(out, "module", function->module);
}

static void emit_list(struct buffer *out, const char *key, const struct spec_list *list)
{
	if (!list->count)
		return;
	buffer_printf(out, ",\"%s\":", key);
	for (size_t i = 0; i < list->count; i++) {
		buffer_putc(out, i ? ',' : '[');
		emit_json_string(out, list->items[i]);
	}
	buffer_putc(out, ']');
}

static void emit_spec(struct buffer *out, const struct spec *spec)
{
	emit_member_string(out, "name", spec->name);
	emit_list(out, "functions", &spec->functions);
	emit_list(out, "exclude", &spec->exclude);
	emit_list(out, "graph", &spec->graph);
	emit_list(out, "show", &spec->show);
	emit_list(out, "by", &spec->by);
	emit_member_string(out, "if", spec->condition);
	emit_member_string(out, "hist", spec->hist);
	emit_member_string(out, "override", spec->override);
	emit_member_string(out, "redirect", spec->redirect);
	emit_member_string(out, "handler", spec->handler);
	if (spec->via != SPEC_VIA_AUTO)
		emit_member_string(out, "via", spec->via == SPEC_VIA_RING ? "ring" : "hypercall");
	if (spec->depth)
		emit_member_number(out, "depth", spec->depth);
	if (spec->limit)
		emit_member_number(out, "limit", spec->limit);
	buffer_puts(out, spec->ret ? ",\"ret\":true" : "");
	buffer_puts(out, spec->stack ? ",\"stack\":true" : "");
	buffer_puts(out, spec->count ? ",\"count\":true" : "");
	buffer_puts(out, spec->keep ? ",\"keep\":true" : "");
	buffer_puts(out, spec->is_private ? ",\"private\":true" : "");
}

/* Members, each behind a comma. */
static void emit_counters(struct buffer *out, const struct tracer_counters *counters)
{
	emit_member_number(out, "hits", counters->hits);
	emit_member_number(out, "delivered", counters->delivered);
	emit_member_number(out, "filtered", counters->filtered);
	for_each_gap_kind(kind)
		emit_member_number(out, kind->key, gap_size(kind, counters));
	emit_member_number(out, "in_flight", counters->in_flight);
	emit_member_bool(out, "complete", counters->complete);
}

void jsonl_tracer(struct buffer *out, const struct tracer_info *tracer, bool with_counters)
{
	buffer_printf(out, "{\"id\":%u", tracer->id);
	emit_spec(out, &tracer->spec);
	emit_member_number(out, "sites", tracer->sites);
	if (with_counters) {
		emit_member_bool(out, "muted", tracer->muted);
		emit_counters(out, &tracer->counters);
	}
	buffer_putc(out, '}');
}

static void begin_line(struct buffer *out, const char *type, const struct event *event)
{
	buffer_printf(out, "{\"type\":\"%s\"", type);
	if (event->tracer)
		emit_member_number(out, "tracer", event->tracer->id);
}

static void end_line(struct buffer *out, const struct event *event)
{
	if (event->ts) {
		buffer_puts(out, ",\"ts\":");
		emit_unsigned(out, event->ts);
	}
	buffer_puts(out, "}\n");
}

/* The pair of `ts` and `wall` lets a reader turn guest times into dates. */
static void emit_kernel(struct buffer *out, const struct event *event)
{
	struct timespec now;
	struct tm parts;
	char date[32];

	if (event->kernel) {
		emit_member_string(out, "arch", kernel_arch(event->kernel)->name);
		emit_member_string(out, "kernel", kernel_release(event->kernel));
	}
	clock_gettime(CLOCK_REALTIME, &now);
	strftime(date, sizeof(date), "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
	buffer_printf(out, ",\"ts\":%llu,\"wall\":\"%s.%09ldZ\"", (unsigned long long)event->ts,
		      date, now.tv_nsec);
}

static void emit_labels(struct buffer *out, const struct spec_list *labels)
{
	bool any = false;

	for (size_t i = 0; i < labels->count; i++) {
		const char *label = labels->items[i];
		size_t length = label_key_length(label);

		if (!label_wins(labels, i))
			continue;
		buffer_printf(out, "%s\"%.*s\":", any ? "," : ",\"labels\":{", (int)length, label);
		emit_json_string(out, label + length + 1);
		any = true;
	}
	if (any)
		buffer_putc(out, '}');
}

static void emit_start(const struct jsonl *jsonl, struct buffer *out, const struct event *event)
{
	buffer_puts(out, "{\"type\":\"start\",\"version\":1");
	emit_kernel(out, event);
	emit_member_number(out, "cpus", event->cpus);
	emit_labels(out, &jsonl->labels);
	buffer_puts(out, ",\"tracers\":[");
	for (size_t i = 0; i < event->tracer_count; i++) {
		buffer_puts(out, i ? "," : "");
		jsonl_tracer(out, event->tracers[i], false);
	}
	buffer_puts(out, "]}\n");
}

static void emit_buckets(struct buffer *out, const struct aggregate_row *row)
{
	bool any = false;

	emit_member_number(out, "sum", row->sum);
	buffer_puts(out, ",\"buckets\":[");
	for (size_t i = 0; i < AGGREGATE_BUCKETS; i++) {
		if (!row->buckets[i])
			continue;
		buffer_puts(out, any ? ",{\"min\":" : "{\"min\":");
		emit_json_integer(out, bucket_min(i));
		emit_member_number(out, "max", bucket_max(i));
		emit_member_number(out, "count", row->buckets[i]);
		buffer_putc(out, '}');
		any = true;
	}
	buffer_putc(out, ']');
}

static void emit_row(void *context, const struct aggregate_row *row)
{
	const struct row_context *rows = context;
	const struct spec_list *keys = &rows->event->tracer->keys;
	struct buffer *out = rows->out;

	begin_line(out, row->buckets ? "hist" : "count", rows->event);
	buffer_puts(out, ",\"key\":{");
	for (size_t i = 0; row->keys && i < keys->count; i++) {
		buffer_puts(out, i ? "," : "");
		emit_json_string(out, keys->items[i]);
		buffer_putc(out, ':');
		value_emit_json(out, &row->keys[i]);
	}
	buffer_puts(out, row_is_overflow(rows->event->tracer, row) ? "},\"overflow\":true" : "}");
	emit_member_number(out, "count", row->count);
	if (row->buckets)
		emit_buckets(out, row);
	end_line(out, rows->event);
}

/* The events that are one short line. */
static void emit_note(struct buffer *out, const struct event *event)
{
	if (event->type == EVENT_LOST) {
		begin_line(out, "lost", event);
		emit_member_number(out, "cpu", event->cpu);
		emit_member_number(out, "count", event->count);
		emit_member_string(out, "cause", event->kind);
	} else if (event->type == EVENT_SUMMARY) {
		begin_line(out, "summary", event);
		emit_member_string(out, "name", event->tracer->spec.name);
		emit_counters(out, &event->tracer->counters);
	} else if (event->type == EVENT_END) {
		begin_line(out, "end", event);
		emit_member_string(out, "reason", event->kind);
		emit_member_number(out, "status", event->status);
		emit_member_string(out, "message", event->message);
	} else {
		begin_line(out, event->type == EVENT_NOTICE ? "notice" : "custom", event);
		emit_member_string(out, "kind", event->kind);
		emit_member_string(out, "message", event->message);
		if (event->count)
			emit_member_number(out, "count", event->count);
	}
	end_line(out, event);
}

void jsonl_render(struct jsonl *jsonl, struct buffer *out, const struct record *record)
{
	const struct event *event = record->event;

	if (event_is_call(event)) {
		jsonl_calls_emit(&jsonl->calls, out, record);
	} else if (event->type == EVENT_START) {
		emit_start(jsonl, out, event);
	} else if (event->type == EVENT_KERNEL) {
		begin_line(out, "kernel", event);
		emit_kernel(out, event);
		buffer_puts(out, "}\n");
	} else if (event->type == EVENT_AGGREGATE) {
		if (aggregate_each(event->aggregate, emit_row, &(struct row_context){ out, event }))
			out->failed = true;
	} else if (event->type == EVENT_RETIRE) {
		jsonl_calls_clear(&jsonl->calls);
	} else {
		emit_note(out, event);
	}
}

static void *create(struct output_file *file, const struct output_options *options)
{
	struct jsonl *jsonl = jsonl_create(&options->labels);

	if (jsonl)
		jsonl->file = file;
	return jsonl;
}

static void destroy(void *state)
{
	jsonl_destroy(state);
}

static void send_record(void *state, const struct record *record)
{
	struct jsonl *jsonl = state;

	jsonl_render(jsonl, &jsonl->file->pending, record);
}

const struct format format_jsonl = {
	.name = "jsonl",
	.endings = { ".jsonl", ".ndjson" },
	.create = create,
	.destroy = destroy,
	.send = send_record,
};
