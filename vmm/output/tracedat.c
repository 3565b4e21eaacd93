/* trace.dat, for trace-cmd and KernelShark: calls as the events of ftrace's own tracers. */
#include "vmm/output/format.h"
#include "vmm/output/parts.h"
#include "vmm/output/text.h"
#include "vmm/output/tracedat_header.h"

#define SYMBOL_CACHE_BITS 13
#define TASK_SLOTS 64
#define MAX_TASKS (1 << 20)
#define MAX_DEPTH 64

#define COMMON(member, value) ((uint64_t)(value) << 8 * offsetof(struct dat_common, member))

struct cached_symbol {
	gva_t address;
	const char *name;
	gva_t listed; /* or, for a tracepoint, its type */
};

struct cached_task {
	uint64_t key;
	struct dat_task *task;
};

struct tracedat {
	struct pages pages;
	struct dat_header header;
	struct timeline timeline;
	uint64_t gaps;
	struct buffer note;
	struct dat_task unlisted; /* stands for the tasks past the limit */
	struct cached_task tasks[TASK_SLOTS]; /* by CPU */
	struct cached_symbol symbols[1 << SYMBOL_CACHE_BITS];
};

/* Where and when the records of one event go. */
struct target {
	struct tracedat *dat;
	struct cpu_pages *cpu;
	uint64_t ts;
	uint64_t common; /* a dat_common without its type, in one piece for speed */
};

static inline void *add_record(const struct target *target, uint16_t type, size_t size)
{
	void *record = pages_reserve(&target->dat->pages, target->cpu, target->ts, size);
	uint64_t common = target->common | type;

	if (record)
		memcpy(record, &common, sizeof(common));
	return record;
}

static inline struct cached_symbol *cache_slot(struct tracedat *dat, gva_t address)
{
	return &dat->symbols[hash_to_bits(address, SYMBOL_CACHE_BITS)];
}

static inline gva_t list_symbol(struct tracedat *dat, gva_t address, const char *name,
				const char *module)
{
	struct cached_symbol *cached = cache_slot(dat, address);

	if (cached->address != address || cached->name != name) {
		struct place place = { .address = address, .name = name, .module = module };

		*cached = (struct cached_symbol){ address, name,
						  dat_header_symbol(&dat->header, &place) };
	}
	return cached->listed;
}

static inline gva_t list_function(struct tracedat *dat, const struct function *function)
{
	return list_symbol(dat, function->address, function->name, function->module);
}

static inline gva_t list_place(struct tracedat *dat, const struct place *place)
{
	return list_symbol(dat, place->address, place->name, place->module);
}

static uint16_t list_tracepoint(struct tracedat *dat, const struct event *event)
{
	const struct function *function = event->call->function;
	struct cached_symbol *cached = cache_slot(dat, (uintptr_t)function);

	if (cached->address != (uintptr_t)function || cached->name != function->name)
		*cached = (struct cached_symbol){ (uintptr_t)function, function->name,
						  dat_header_tracepoint(&dat->header, event->kernel,
									function) };
	return cached->listed;
}

static struct dat_task *find_task(struct tracedat *dat, uint64_t key)
{
	struct map *tasks = &dat->header.tasks;
	struct dat_task *task = tasks->entries.count < MAX_TASKS ?
					map_get(tasks, &key, sizeof(key)) :
					map_find(tasks, &key, sizeof(key));

	return task ? task : &dat->unlisted;
}

/* A thread that calls exec() takes the id of its leader, and its open calls along. */
static void follow_exec(struct dat_task *task, struct dat_task *former)
{
	if (!former->depth || former == task)
		return;
	task->depth = former->depth;
	task->gaps = former->gaps;
	former->depth = 0;
}

static inline struct dat_task *list_task(struct tracedat *dat, const struct call *call)
{
	struct cached_task *cached = &dat->tasks[call->cpu % TASK_SLOTS];
	uint64_t key = call_task_key(call);
	uint64_t named_at = dat->timeline.shift + call_named_at(call);

	if (cached->key != key)
		*cached = (struct cached_task){ key, find_task(dat, key) };
	/* A return has its entry's name, which a call in between may have replaced. */
	if (named_at >= cached->task->named_at) {
		cached->task->named_at = named_at;
		memcpy(cached->task->comm, call->comm, sizeof(call->comm));
	}
	if (call->former_tid)
		follow_exec(cached->task, find_task(dat, (uint32_t)call->former_tid));
	return cached->task;
}

/* Outside a tree, a call is indented under the task's other open calls, until a gap hides those. */
static inline int32_t depth_of(const struct tracedat *dat, struct dat_task *task,
			       const struct event *event)
{
	if (event->depth >= 0)
		return event->depth;
	if (task->gaps != dat->gaps) {
		task->gaps = dat->gaps;
		task->depth = 0;
	}
	if (event->type == EVENT_RETURN)
		task->depth -= !!task->depth;

	int32_t depth = (int32_t)MIN(task->depth, MAX_DEPTH);

	task->depth += event->type == EVENT_ENTRY;
	return depth;
}

static void add_note(const struct target *target)
{
	static const char cut[] = "...";
	struct buffer *text = &target->dat->note;
	size_t most = PAGES_MAX_RECORD - sizeof(struct dat_note) - sizeof(cut);

	if (text->size > most) {
		for (text->size = most; (text->data[text->size] & 0xc0) == 0x80;)
			text->size--;
		buffer_puts(text, cut);
	}
	emit_repeat(text, '\0', 4 - text->size % 4);
	target->dat->header.failed |= text->failed;

	struct dat_note *note =
		text->failed ? NULL : add_record(target, DAT_NOTE, sizeof(*note) + text->size);

	if (note)
		memcpy(note->text, text->data, text->size);
	text->size = 0;
}

/* The guest's own record, with our header. One that no page can hold becomes a note. */
static bool add_event(const struct target *target, const struct event *event)
{
	const struct payload *payload = event->call->payload;
	uint16_t type = list_tracepoint(target->dat, event);
	size_t head = sizeof(struct dat_common), size = align_up(payload->size, 4);

	if (!type || payload->size < head || size > PAGES_MAX_RECORD)
		return false;

	char *record = add_record(target, type, size);

	if (record) {
		memset(record + payload->size, 0, size - payload->size);
		memcpy(record + head, payload->bytes + head, payload->size - head);
	}
	return true;
}

static bool add_tracepoint(const struct target *target, const struct event *event)
{
	const struct call *call = event->call;
	const struct prototype *prototype = call->function->prototype;
	uint16_t type = list_tracepoint(target->dat, event);
	uint64_t words[UINT8_MAX];
	size_t size = 0;

	if (!type)
		return false;
	for (size_t i = 0; i < prototype->count; i++) {
		struct value value;

		if (!dat_has_parameter(&prototype->parameters[i]))
			continue;
		value_of_parameter(call, &prototype->parameters[i], &value);
		words[size / sizeof(*words)] = value.bits;
		size += sizeof(*words);
	}

	struct dat_common *record = add_record(target, type, sizeof(*record) + size);

	if (record)
		memcpy(record + 1, words, size);
	return true;
}

static inline void add_function(const struct target *target, const struct record *record)
{
	struct dat_function *out = add_record(target, DAT_FUNCTION, sizeof(*out));

	if (out) {
		out->ip = list_function(target->dat, record->event->call->function);
		out->parent_ip = list_place(target->dat, record->caller);
	}
}

static inline void add_graph_entry(const struct target *target, const struct call *call,
				   int32_t depth)
{
	struct dat_graph_entry *out = add_record(target, DAT_GRAPH_ENTRY, sizeof(*out));

	if (out) {
		out->func = list_function(target->dat, call->function);
		out->depth = depth;
	}
}

static inline void add_graph_exit(const struct target *target, const struct call *call,
				  int32_t depth)
{
	struct dat_graph_exit *out = add_record(target, DAT_GRAPH_EXIT, sizeof(*out));
	const struct parameter *result = &call->function->prototype->result;

	if (!out)
		return;
	out->func = list_function(target->dat, call->function);
	out->depth = depth;
	out->retval = result->size ?
			      value_extend(call->ret, MIN(result->size, 8) * 8, result->is_signed) :
			      0;
	out->calltime = target->ts - call->duration;
	out->rettime = target->ts;
}

static void add_stack(const struct target *target, const struct record *record)
{
	struct dat_words *out = add_record(target, DAT_STACK,
					   sizeof(*out) + record->stack_depth * sizeof(uint64_t));

	for (size_t i = 0; out && i < record->stack_depth; i++)
		out->words[i] = list_place(target->dat, &record->stack[i]);
}

static void add_call_note(const struct target *target, const struct event *event)
{
	struct buffer *text = &target->dat->note;

	emit_name(text, ESCAPE_TEXT, event->call->function->name);
	buffer_putc(text, ':');
	if (event->type == EVENT_CUSTOM) {
		buffer_putc(text, ' ');
		text_note(text, false, event);
	} else {
		shown_emit_text(text, event);
	}
	add_note(target);
}

static void add_arguments_note(const struct target *target, const struct event *event)
{
	const struct prototype *prototype = event->call->function->prototype;
	struct buffer *text = &target->dat->note;
	struct value value;

	emit_name(text, ESCAPE_TEXT, event->call->function->name);
	buffer_putc(text, ':');
	for (size_t i = 0; i < prototype->count; i++) {
		buffer_putc(text, ' ');
		value_of_parameter(event->call, &prototype->parameters[i], &value);
		value_emit_named(text, event->kernel, prototype->parameters[i].name, &value);
	}
	add_note(target);
}

static inline void add_entry(const struct target *target, const struct record *record)
{
	const struct event *event = record->event;
	enum source_kind source = event->call->function->source;

	if (source == SOURCE_EVENT) {
		if (!add_event(target, event))
			add_arguments_note(target, event);
	} else if (source != SOURCE_TRACEPOINT || !add_tracepoint(target, event)) {
		add_function(target, record);
	}
}

static inline struct cpu_pages *cpu_of(struct tracedat *dat, uint32_t cpu)
{
	return cpu < dat->pages.cpus.count ? &dat->pages.cpus.items[cpu] :
					     pages_of_cpu(&dat->pages, cpu);
}

static void add_call(struct tracedat *dat, const struct record *record)
{
	/* As in the kernel's own records. */
	static const uint8_t flags[] = {
		[CONTEXT_SOFTIRQ] = 0x10, [CONTEXT_HARDIRQ] = 0x08, [CONTEXT_NMI] = 0x40
	};
	const struct event *event = record->event;
	const struct call *call = event->call;
	struct dat_task *task = list_task(dat, call);
	const struct target target = {
		dat,
		cpu_of(dat, call->cpu),
		timeline_place(&dat->timeline, call->ts),
		COMMON(flags, flags[call->context % ARRAY_SIZE(flags)]) |
			COMMON(preempt_count, call->preempt_depth) | COMMON(tid, call->tid),
	};

	if (!target.cpu)
		return;
	if (event->type == EVENT_RETURN)
		add_graph_exit(&target, call, depth_of(dat, task, event));
	else if (event_opens_call(event))
		add_graph_entry(&target, call, depth_of(dat, task, event));
	else if (event->type == EVENT_ENTRY)
		add_entry(&target, record);
	if (call->function->source == SOURCE_SYSCALL && event->type == EVENT_ENTRY)
		add_arguments_note(&target, event);
	if (event->type == EVENT_CUSTOM || (event->shown && event->shown_mask))
		add_call_note(&target, event);
	if (record->stack_depth)
		add_stack(&target, record);
}

static void add_remark(struct tracedat *dat, const struct event *event)
{
	bool lost = event->type == EVENT_LOST;
	struct target target = {
		.dat = dat,
		.cpu = cpu_of(dat, lost ? event->cpu : 0),
		.ts = timeline_place_note(&dat->timeline, event->ts),
	};

	if (!target.cpu)
		return;
	target.ts = MAX(target.ts, target.cpu->ts);
	if (lost) {
		dat->gaps++;
		pages_mark_lost(&dat->pages, target.cpu, target.ts, event->count);
	}
	text_note(&dat->note, false, event);
	add_note(&target);
}

static void send_record(void *state, const struct record *record)
{
	const struct event *event = record->event;
	struct tracedat *dat = state;

	dat->pages.file->stale = true;
	if (event_is_call(event)) {
		add_call(dat, record);
	} else if (event->type == EVENT_START) {
		pages_of_cpu(&dat->pages, MAX(event->cpus, 1) - 1);
	} else if (event->type == EVENT_RETIRE) {
		memset(dat->symbols, 0, sizeof(dat->symbols));
		timeline_retire(&dat->timeline);
		dat->gaps++;
	} else if (event->type != EVENT_AGGREGATE) {
		add_remark(dat, event);
	}
}

static void write_whole(void *state, bool last)
{
	struct tracedat *dat = state;

	dat_header_emit(&dat->header, &dat->pages, &dat->pages.file->pending);
	for (size_t i = 0; i < dat->pages.cpus.count; i++)
		pages_write(&dat->pages, &dat->pages.cpus.items[i], last);
}

static uint64_t whole_size(const void *state)
{
	const struct tracedat *dat = state;
	uint64_t size = dat->header.kallsyms.size;

	for (size_t i = 0; i < dat->pages.cpus.count; i++)
		size += pages_size(&dat->pages.cpus.items[i]);
	return size;
}

static void *create(struct output_file *file, const struct output_options *options)
{
	struct tracedat *dat = allocate(1, sizeof(*dat));

	if (dat) {
		dat->pages.file = file;
		dat_header_init(&dat->header);
	}
	return dat;
}

static void destroy(void *state)
{
	struct tracedat *dat = state;

	pages_free(&dat->pages);
	dat_header_free(&dat->header);
	buffer_free(&dat->note);
	free(dat);
}

const struct format format_tracedat = {
	.name = "tracedat",
	.endings = { ".dat" },
	.binary = true,
	.create = create,
	.destroy = destroy,
	.send = send_record,
	.write_whole = write_whole,
	.whole_size = whole_size,
};
