/* Folded stacks, for flame graphs: the frames from the root to the leaf, then a weight. */
#include "vmm/output/format.h"
#include "vmm/output/nesting.h"
#include "vmm/output/values.h"
#include "vmm/trace/gaps.h"

#define MAX_STACK_BYTES (32 << 20)
#define OTHER_STACKS "[other]"
#define OVERWRITTEN "[overwritten]"
/* A gap in time takes no more than this many times the width of what was seen. */
#define WIDEST_GAP 10

struct tally {
	struct buffer lines; /* of its latest aggregate */
	__int128 weight; /* of those */
	struct tracer_counters counters;
	uint64_t lost; /* by events, which may come before the counters do */
};

struct folded {
	struct output_file *file;
	struct map stacks; /* a line's frames, to its weight */
	struct map tallies; /* a tracer's id, to its struct tally */
	uint64_t created_at;
	struct nesting nesting; /* a nest's text is its frames from each root on */
	struct buffer frames;
};

struct row_context {
	struct tally *tally;
	const struct tracer_info *tracer;
};

static void add_weight(struct folded *folded, const char *frames, size_t size, uint64_t weight)
{
	struct map *stacks = &folded->stacks;
	uint64_t *total = map_find(stacks, frames, size);

	if (!total && stacks->bytes < MAX_STACK_BYTES)
		total = map_get(stacks, frames, size);
	if (!total)
		total = map_get(stacks, OTHER_STACKS, strlen(OTHER_STACKS));
	if (total)
		*total += weight;
	else
		folded->file->pending.failed = true;
}

/* An empty frame would shift the others. */
static void end_frame(struct buffer *out, size_t start)
{
	buffer_puts(out, out->size == start ? "[empty];" : ";");
}

/* The task and the callers, each with its semicolon. */
static void emit_origin(struct buffer *out, const struct record *record)
{
	const struct place *frames = record->stack_depth ? record->stack : record->caller;
	size_t start = out->size;

	emit_comm(out, ESCAPE_WORD, record->event->call->comm);
	end_frame(out, start);
	for (size_t i = MAX(record->stack_depth, 1); i && frames[i - 1].address; i--) {
		place_emit(out, ESCAPE_WORD, &frames[i - 1]);
		buffer_putc(out, ';');
	}
}

static void add_call(struct folded *folded, const struct record *record, uint64_t weight)
{
	struct buffer *frames = &folded->frames;

	frames->size = 0;
	emit_origin(frames, record);
	/* A sample is no call: its stack ends in the code that was running. */
	if (record->event->call->function->source == SOURCE_SAMPLER && frames->size)
		frames->size--;
	else
		emit_name(frames, ESCAPE_WORD, record->event->call->function->name);
	folded->file->pending.failed |= frames->failed;
	add_weight(folded, frames->data, frames->size, weight);
}

static void enter_tree(struct folded *folded, const struct record *record)
{
	const struct event *event = record->event;
	struct nest *nest = nesting_enter(&folded->nesting, event);

	folded->file->pending.failed |= !nest;
	if (!nest)
		return;
	if (!event->depth || nest->calls.count == 1)
		emit_origin(&nest->text, record);
	else
		buffer_putc(&nest->text, ';');
	emit_name(&nest->text, ESCAPE_WORD, event->call->function->name);
	folded->file->pending.failed |= nest->text.failed;
}

/* Credits the innermost call with the time that its own calls did not take. */
static void leave_call(struct folded *folded, struct nest *nest, uint64_t duration)
{
	struct open_call *call = nest_top(nest), *root = call;

	while (root > nest->calls.items && root->depth)
		root--;
	if (!nest->text.failed)
		add_weight(folded, nest->text.data + root->text_start,
			   nest->text.size - root->text_start,
			   duration > call->inner_ns ? duration - call->inner_ns : 1);
	if (call > nest->calls.items)
		call[-1].inner_ns += duration;
}

static void abandon(void *context, struct nest *nest)
{
	leave_call(context, nest, nest_top(nest)->inner_ns);
}

static void return_in_tree(struct folded *folded, const struct record *record)
{
	struct nest *nest = nesting_return(&folded->nesting, record->event);

	/* Without its entry, there is no telling how much of its time is counted already. */
	if (!nest) {
		add_call(folded, record, 1);
		return;
	}
	leave_call(folded, nest, record->event->call->duration);
	nest_pop(nest);
}

static void emit_stack_key(struct buffer *out, const struct value *stack)
{
	const char *names = stack->bytes;

	for (size_t end = stack->size; end;) {
		const char *before = memrchr(names, '\0', end - 1);
		size_t start = before ? before + 1 - names : 0, mark = out->size;

		emit_escaped(out, ESCAPE_WORD, names + start, end - 1 - start);
		end_frame(out, mark);
		end = start;
	}
}

/* Each with its semicolon. */
static void emit_keys(struct buffer *out, const struct tracer_info *tracer,
		      const struct aggregate_row *row)
{
	size_t line = out->size;

	for (size_t i = 0; row->keys && i < tracer->keys.count; i++) {
		size_t start = out->size;

		if (row->keys[i].kind == VALUE_STACK) {
			emit_stack_key(out, &row->keys[i]);
		} else {
			value_emit_key(out, ESCAPE_WORD, &row->keys[i]);
			end_frame(out, start);
		}
	}
	if (out->size == line)
		buffer_puts(out, row_is_overflow(tracer, row) ? OTHER_STACKS ";" : "[all];");
}

static void emit_row(void *context, const struct aggregate_row *row)
{
	const struct row_context *rows = context;
	__int128 weight = row->buckets ? row->sum : row->count;
	struct buffer *out = &rows->tally->lines;

	if (weight <= 0)
		return;
	rows->tally->weight += weight;
	emit_keys(out, rows->tracer, row);
	if (!out->failed)
		out->data[out->size - 1] = ' ';
	emit_wide(out, weight);
	buffer_putc(out, '\n');
}

static struct tally *tally_of(struct folded *folded, const struct tracer_info *tracer)
{
	struct tally *tally = map_get(&folded->tallies, &tracer->id, sizeof(tracer->id));

	folded->file->stale = true;
	folded->file->pending.failed |= !tally;
	return tally;
}

static void take_aggregate(struct folded *folded, const struct event *event)
{
	struct row_context rows = { tally_of(folded, event->tracer), event->tracer };

	if (!rows.tally)
		return;
	rows.tally->lines.size = 0;
	rows.tally->weight = 0;
	if (aggregate_each(event->aggregate, emit_row, &rows) || rows.tally->lines.failed)
		folded->file->pending.failed = true;
}

static void take_loss(struct folded *folded, const struct event *event)
{
	struct tally *tally = tally_of(folded, event->tracer);

	if (!tally)
		return;
	tally->lost += event->count;
	tally->counters.lost = MAX(tally->counters.lost, tally->lost);
}

static void update(void *state, const struct tracer_info *tracer)
{
	struct tally *tally = tally_of(state, tracer);

	if (tally)
		tally->counters = tracer->counters;
}

static void send_record(void *state, const struct record *record)
{
	const struct event *event = record->event;
	struct folded *folded = state;

	folded->file->stale = true;
	if (event->type == EVENT_ENTRY && event->depth < 0)
		add_call(folded, record, 1);
	else if (event->type == EVENT_ENTRY)
		enter_tree(folded, record);
	else if (event->type == EVENT_RETURN && event->depth >= 0)
		return_in_tree(folded, record);
	else if (event->type == EVENT_LOST)
		take_loss(folded, event);
	else if (event->type == EVENT_SUMMARY)
		update(folded, event->tracer);
	else if (event->type == EVENT_NOTICE && event->count && !strcmp(event->kind, "flight"))
		add_weight(folded, OVERWRITTEN, strlen(OVERWRITTEN), event->count);
	else if (event->type == EVENT_AGGREGATE)
		take_aggregate(folded, event);
	else if (event->type == EVENT_RETIRE || event->type == EVENT_END)
		nesting_clear(&folded->nesting);
}

/* What was missed in that time is unknown, so it is as wide as its share of the run. */
static __int128 weigh_time(const struct folded *folded, uint64_t gap_ns, __int128 seen)
{
	uint64_t run_ns = MAX(now_ns() - folded->created_at, gap_ns);
	double share = (double)gap_ns / (double)MAX(run_ns - gap_ns, 1);

	return 1 + (__int128)((double)seen * MIN(share, WIDEST_GAP));
}

static void emit_gap(const struct folded *folded, const struct gap_kind *kind, __int128 seen)
{
	struct buffer *out = &folded->file->pending;
	uint64_t size = 0;

	for (size_t i = 0; i < folded->tallies.entries.count; i++) {
		const struct tally *tally = map_value(&folded->tallies, i);
		uint64_t own = gap_size(kind, &tally->counters);

		size = kind->is_time ? MAX(size, own) : size + own;
	}
	if (!size)
		return;
	buffer_printf(out, "%s ", kind->frame);
	emit_wide(out, kind->is_time ? weigh_time(folded, size, seen) : size);
	buffer_putc(out, '\n');
}

static void write_whole(void *state, bool last)
{
	struct folded *folded = state;
	struct buffer *out = &folded->file->pending;
	__int128 seen = 0;

	for (size_t i = 0; i < folded->stacks.entries.count; i++) {
		const struct map_entry *entry = folded->stacks.entries.items[i];

		seen += *(const uint64_t *)entry->value;
		buffer_append(out, entry->key, entry->key_size);
		buffer_putc(out, ' ');
		emit_unsigned(out, *(const uint64_t *)entry->value);
		buffer_putc(out, '\n');
		if (out->size >= WRITE_AT)
			file_flush(folded->file);
	}
	for (size_t i = 0; i < folded->tallies.entries.count; i++) {
		const struct tally *tally = map_value(&folded->tallies, i);

		seen += tally->weight;
		file_write(folded->file, tally->lines.data, tally->lines.size);
	}
	for_each_gap_kind(kind)
		emit_gap(folded, kind, seen);
}

static uint64_t whole_size(const void *state)
{
	return ((const struct folded *)state)->stacks.bytes;
}

static void *create(struct output_file *file, const struct output_options *options)
{
	struct folded *folded = allocate(1, sizeof(*folded));

	if (!folded)
		return NULL;
	folded->file = file;
	folded->stacks.value_size = sizeof(uint64_t);
	folded->tallies.value_size = sizeof(struct tally);
	folded->created_at = now_ns();
	nesting_init(&folded->nesting, abandon, folded);
	return folded;
}

static void destroy(void *state)
{
	struct folded *folded = state;

	nesting_clear(&folded->nesting);
	for (size_t i = 0; i < folded->tallies.entries.count; i++)
		buffer_free(&((struct tally *)map_value(&folded->tallies, i))->lines);
	map_free(&folded->tallies);
	map_free(&folded->stacks);
	buffer_free(&folded->frames);
	free(folded);
}

const struct format format_folded = {
	.name = "folded",
	.endings = { ".folded" },
	.create = create,
	.destroy = destroy,
	.send = send_record,
	.update = update,
	.write_whole = write_whole,
	.whole_size = whole_size,
};
