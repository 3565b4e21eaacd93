/*
 * Chrome's JSON trace format, which Perfetto opens, with a track for each task. A call is written
 * when it returns, as one complete slice, so that a lost event cannot bend the slices around it.
 */
#include "vmm/output/cpu_tracks.h"
#include "vmm/output/format.h"
#include "vmm/output/nesting.h"
#include "vmm/output/parts.h"
#include "vmm/output/text.h"

/* Above every real id. All the idle tasks have the id 0, and would share a track. */
#define IDLE_IDS (1 << 30)
#define MAX_NAMED_TASKS 65536

/* An entry's time and its return's time less the duration may differ by this much rounding. */
#define ROUNDING_NS 1000ULL

struct named_task {
	char comm[TASK_COMM_SIZE];
	int32_t pid;
	uint64_t named_at;
	bool named;
};

struct perfetto {
	struct output_file *file;
	struct timeline timeline;
	struct nesting nesting; /* an open call's text is a kept_entry and members of `args` */
	struct map tasks;
	struct cpu_tracks cpus;
	bool ending; /* the calls being abandoned are still running */
};

/* Its payload, caller and stack follow, then its shown values, which a return would repeat. */
struct kept_entry {
	struct call call;
	unsigned int tracer;
	size_t payload_size;
	size_t origin_size;
};

static void emit_track(struct buffer *out, const struct call *call)
{
	buffer_puts(out, ",\"pid\":");
	emit_signed(out, call->tid ? call->pid : IDLE_IDS);
	buffer_puts(out, ",\"tid\":");
	emit_signed(out, call->tid ? call->tid : IDLE_IDS + 1LL + call->cpu);
}

static void emit_track_name(struct buffer *out, const char *kind, const struct call *call,
			    const char *name)
{
	buffer_printf(out, ",\n{\"ph\":\"M\",\"name\":\"%s\"", kind);
	emit_track(out, call);
	buffer_puts(out, ",\"args\":{\"name\":\"");
	emit_comm(out, ESCAPE_JSON, name);
	buffer_puts(out, "\"}}");
}

static void name_task(struct perfetto *perfetto, const struct call *call)
{
	struct buffer *out = &perfetto->file->pending;
	uint64_t key = call_task_key(call);
	uint64_t named_at = perfetto->timeline.shift + call_named_at(call);

	/* Naming a task again does no harm. */
	if (perfetto->tasks.entries.count == MAX_NAMED_TASKS)
		map_sweep(&perfetto->tasks, NULL);

	struct named_task *task = map_get(&perfetto->tasks, &key, sizeof(key));

	out->failed |= !task;
	/* A return has its entry's name, which a call in between may have replaced. */
	if (!task || named_at < task->named_at)
		return;
	task->named_at = named_at;
	if (task->named && task->pid == call->pid &&
	    !memcmp(task->comm, call->comm, sizeof(task->comm)))
		return;
	if (!call->tid)
		emit_track_name(out, "process_name", call, (char[TASK_COMM_SIZE]){ "idle" });
	else if (call->tid == call->pid)
		emit_track_name(out, "process_name", call, call->comm);
	emit_track_name(out, "thread_name", call, call->comm);
	*task = (struct named_task){ .pid = call->pid, .named_at = named_at, .named = true };
	memcpy(task->comm, call->comm, sizeof(task->comm));
}

/* Leaves `args` open. `phase` holds the members that give the kind of event. */
static void begin_call(struct buffer *out, const char *phase, uint64_t ts, const struct call *call,
		       unsigned int tracer)
{
	buffer_puts(out, ",\n{");
	buffer_puts(out, phase);
	emit_member_string(out, "name", call->function->name);
	buffer_puts(out, ",\"cat\":\"");
	buffer_puts(out, context_name(call->context));
	buffer_puts(out, "\",\"ts\":");
	emit_fixed(out, ts, 3);
	emit_track(out, call);
	buffer_puts(out, ",\"args\":{\"tracer\":");
	emit_unsigned(out, tracer);
	emit_member_number(out, "cpu", call->cpu);
	emit_member_string(out, "module", call->function->module);
	buffer_puts(out, ",\"args\":{");
	arguments_emit_json(out, call);
	buffer_putc(out, '}');
}

static void emit_origin(struct buffer *out, const struct record *record)
{
	if (record->caller->address) {
		buffer_puts(out, ",\"caller\":\"");
		place_emit(out, ESCAPE_JSON, record->caller);
		buffer_putc(out, '"');
	}
	if (record->stack_depth)
		stack_emit_json(out, record->stack, record->stack_depth);
}

#define INSTANT "\"ph\":\"i\",\"s\":\"t\""

static void emit_instant(struct perfetto *perfetto, const struct record *record, uint64_t ts)
{
	const struct event *event = record->event;
	struct buffer *out = &perfetto->file->pending;

	begin_call(out, INSTANT, ts, event->call, event->tracer->id);
	emit_origin(out, record);
	shown_emit_json(out, event);
	if (event->no_return && !event->call->function->is_instant)
		emit_member_string(out, "return", "not traced");
	if (event->type == EVENT_CUSTOM) {
		emit_member_string(out, "kind", event->kind);
		emit_member_string(out, "message", event->message);
	}
	buffer_puts(out, "}}");
}

static void keep_entry(struct perfetto *perfetto, const struct record *record)
{
	const struct event *event = record->event;
	struct nest *nest = nesting_enter(&perfetto->nesting, event);
	struct kept_entry kept = { .call = *event->call, .tracer = event->tracer->id };

	if (nest) {
		emit_repeat(&nest->text, '\0', sizeof(kept));
		kept.payload_size = payload_extent(event->call->payload);
		buffer_append(&nest->text, event->call->payload, kept.payload_size);
		kept.origin_size = nest->text.size;
		emit_origin(&nest->text, record);
		kept.origin_size = nest->text.size - kept.origin_size;
		shown_emit_json(&nest->text, event);
	}
	if (nest && !nest->text.failed)
		memcpy(nest->text.data + nest_top(nest)->text_start, &kept, sizeof(kept));
	else
		perfetto->file->pending.failed = true;
}

/* Returns the text behind its payload, and leaves that out of the call. */
static const char *recall_entry(const struct nest *nest, struct kept_entry *out)
{
	const char *kept = nest->text.data + nest_top(nest)->text_start;

	memcpy(out, kept, sizeof(*out));
	out->call.payload = NULL;
	return kept + sizeof(*out) + out->payload_size;
}

/* A call that is still running lasts to the end of the trace. One whose end was lost is a mark. */
static void abandon(void *context, struct nest *nest)
{
	struct perfetto *perfetto = context;
	struct buffer *out = &perfetto->file->pending;
	struct kept_entry kept;

	if (nest->text.failed)
		return;

	const char *text = recall_entry(nest, &kept);
	uint64_t ts = timeline_place(&perfetto->timeline, kept.call.ts);
	AUTO_FREE struct payload *aligned = kept.payload_size ? malloc(kept.payload_size) : NULL;

	if (aligned)
		kept.call.payload = memcpy(aligned, text - kept.payload_size, kept.payload_size);
	begin_call(out, perfetto->ending ? "\"ph\":\"X\"" : INSTANT, ts, &kept.call, kept.tracer);
	buffer_append(out, text, nest->text.data + nest->text.size - text);
	buffer_puts(out, ",\"return\":\"not seen\"}");
	if (perfetto->ending) {
		buffer_puts(out, ",\"dur\":");
		emit_fixed(out, perfetto->timeline.latest - ts, 3);
	}
	buffer_putc(out, '}');
}

static void emit_slice(struct perfetto *perfetto, const struct record *record, uint64_t end)
{
	const struct event *event = record->event;
	const struct call *call = event->call;
	struct call moved;
	struct nest *nest = nesting_return(&perfetto->nesting, event);
	struct buffer *out = &perfetto->file->pending;
	uint64_t duration = MIN(call->duration, end);

	/* Across an exec(), the leader's track would have it overlap the leader's own last calls.
	 */
	if (nest && !nest->text.failed && call->former_tid) {
		struct kept_entry kept;

		recall_entry(nest, &kept);
		moved = *call;
		moved.tid = kept.call.tid;
		call = &moved;
		name_task(perfetto, call);
	}
	if (nest && nest_top(nest)->ts <= call->ts &&
	    call->ts - nest_top(nest)->ts - duration + ROUNDING_NS <= 2 * ROUNDING_NS)
		duration = call->ts - nest_top(nest)->ts;
	begin_call(out, "\"ph\":\"X\"", end - duration, call, event->tracer->id);
	result_emit_json(out, call);
	shown_emit_json(out, event);
	if (nest && !nest->text.failed) {
		struct kept_entry kept;
		const char *origin = recall_entry(nest, &kept);

		buffer_append(out, origin, kept.origin_size);
	} else {
		emit_origin(out, record);
	}
	if (nest)
		nest_pop(nest);
	buffer_puts(out, "},\"dur\":");
	emit_fixed(out, duration, 3);
	buffer_putc(out, '}');
}

static void emit_call(struct perfetto *perfetto, const struct record *record)
{
	const struct event *event = record->event;
	uint64_t ts = timeline_place(&perfetto->timeline, event->call->ts);

	name_task(perfetto, event->call);
	/* What an --if or a tree keeps of the switches does not say who ran when. */
	if (event->type == EVENT_ENTRY && !event->tracer->spec.condition && event->depth <= 0)
		cpu_tracks_add(&perfetto->cpus, &perfetto->file->pending, event->call, ts);
	if (event->type == EVENT_RETURN)
		emit_slice(perfetto, record, ts);
	else if (event_opens_call(event))
		keep_entry(perfetto, record);
	else
		emit_instant(perfetto, record, ts);
}

static void emit_remark(struct perfetto *perfetto, const struct event *event)
{
	struct buffer *out = &perfetto->file->pending;
	AUTO_BUFFER text = { 0 };

	text_note(&text, false, event);
	buffer_puts(out, ",\n{\"ph\":\"i\",\"s\":\"g\",\"cat\":\"exotrace\",\"pid\":0,\"tid\":0");
	emit_member_string(out, "name", buffer_text(&text));
	buffer_puts(out, ",\"ts\":");
	emit_fixed(out, timeline_place_note(&perfetto->timeline, event->ts), 3);
	buffer_putc(out, '}');
}

static void end_open_calls(struct perfetto *perfetto)
{
	perfetto->ending = true;
	nesting_clear(&perfetto->nesting);
	perfetto->ending = false;
	cpu_tracks_end(&perfetto->cpus, &perfetto->file->pending, perfetto->timeline.latest);
}

static void send_record(void *state, const struct record *record)
{
	const struct event *event = record->event;
	struct perfetto *perfetto = state;

	if (event_is_call(event)) {
		emit_call(perfetto, record);
	} else if (event->type == EVENT_RETIRE) {
		end_open_calls(perfetto);
		timeline_retire(&perfetto->timeline);
	} else if (event->type != EVENT_START && event->type != EVENT_AGGREGATE) {
		emit_remark(perfetto, event);
		if (event->type == EVENT_LOST)
			cpu_tracks_lose(&perfetto->cpus, event->cpu);
		if (event->type == EVENT_END)
			end_open_calls(perfetto);
	}
}

static void *create(struct output_file *file, const struct output_options *options)
{
	struct perfetto *perfetto = allocate(1, sizeof(*perfetto));

	if (!perfetto)
		return NULL;
	perfetto->file = file;
	perfetto->tasks.value_size = sizeof(struct named_task);
	nesting_init(&perfetto->nesting, abandon, perfetto);
	file->trailer = "\n]}\n";
	/* With a first event here, every other one begins with its comma. */
	buffer_puts(&file->pending, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
				    "{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":0,\"tid\":0,"
				    "\"args\":{\"name\":\"exotrace\"}}");
	return perfetto;
}

static void destroy(void *state)
{
	struct perfetto *perfetto = state;

	end_open_calls(perfetto);
	map_free(&perfetto->tasks);
	cpu_tracks_free(&perfetto->cpus);
	free(perfetto);
}

const struct format format_perfetto = {
	.name = "perfetto",
	.endings = { ".perfetto.json" },
	.create = create,
	.destroy = destroy,
	.send = send_record,
};
