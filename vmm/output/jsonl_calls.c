#include "vmm/output/jsonl_calls.h"

#include "vmm/output/jsonl.h"
#include "vmm/output/parts.h"
#include "vmm/output/put.h"

/* For the type, the tracer, the time, the result, the duration and the keys between them. */
#define FIXED_ROOM 256

void jsonl_calls_clear(struct jsonl_calls *calls)
{
	free(calls->functions.items);
	buffer_free(&calls->pieces);
	for (size_t i = 0; i < JSONL_TASK_SLOTS; i++)
		buffer_free(&calls->tasks[i].text);
	memset(calls, 0, sizeof(*calls));
}

static void store_piece(struct buffer *pieces, struct buffer *piece)
{
	uint32_t size = piece->size;

	buffer_append(pieces, &size, sizeof(size));
	buffer_append(pieces, piece->data, size);
	buffer_room(pieces, PUT_SLACK);
	pieces->failed |= piece->failed;
	piece->size = 0;
}

static inline char *put_piece(char *to, const char **piece)
{
	uint32_t size;

	memcpy(&size, *piece, sizeof(size));
	*piece += sizeof(size) + size;
	return put_padded(to, *piece - size, size);
}

static void prepare_function(struct buffer *pieces, const struct function *function,
			     struct function_text *text)
{
	const struct prototype *prototype = function->prototype;
	size_t start = pieces->size;
	AUTO_BUFFER piece = { 0 };

	jsonl_function(&piece, function);
	store_piece(pieces, &piece);
	for (size_t i = 0; i < prototype->count; i++) {
		buffer_puts(&piece, i ? "," : "");
		emit_json_string(&piece, prototype->parameters[i].name);
		buffer_putc(&piece, ':');
		store_piece(pieces, &piece);
	}
	*text = (struct function_text){ function, prototype, start,
					pieces->size - start + prototype->count * PUT_SLACK };
}

static const struct function_text *text_of_function(struct jsonl_calls *calls,
						    const struct function *function)
{
	if (function->index >= calls->functions.capacity &&
	    vector_reserve(&calls->functions, (size_t)function->index + 1))
		return NULL;

	struct function_text *text = &calls->functions.items[function->index];

	if (text->function != function || text->prototype != function->prototype)
		prepare_function(&calls->pieces, function, text);
	return calls->pieces.failed ? NULL : text;
}

static void prepare_task(struct task_text *task, const struct call *call)
{
	struct buffer *text = &task->text;

	*task = (struct task_text){ call->cpu, call->pid, call->tid, call->context, "", *text };
	memcpy(task->comm, call->comm, sizeof(task->comm));
	text->size = 0;
	emit_member_number(text, "cpu", call->cpu);
	emit_member_number(text, "pid", call->pid);
	emit_member_number(text, "tid", call->tid);
	buffer_puts(text, ",\"comm\":\"");
	emit_comm(text, ESCAPE_JSON, call->comm);
	buffer_putc(text, '"');
	if (call->context != CONTEXT_TASK)
		emit_member_string(text, "context", context_name(call->context));
	buffer_room(text, PUT_SLACK);
}

static const struct buffer *text_of_task(struct jsonl_calls *calls, const struct call *call)
{
	struct task_text *task = &calls->tasks[call->cpu % JSONL_TASK_SLOTS];

	if (task->tid != call->tid || task->pid != call->pid || task->cpu != call->cpu ||
	    task->context != call->context ||
	    memcmp(task->comm, call->comm, sizeof(task->comm)) != 0 || !task->text.size)
		prepare_task(task, call);
	return task->text.failed ? NULL : &task->text;
}

/* A line in the making. There is always `room` behind `at`, unless that is NULL. */
struct line {
	struct buffer *out;
	size_t room;
	char *at;
};

/* These two go around whatever appends to the buffer in the usual way. */
static inline struct buffer *line_pause(const struct line *line)
{
	line->out->size = line->at - line->out->data;
	return line->out;
}

static inline bool line_resume(struct line *line)
{
	line->at = buffer_room(line->out, line->room);
	return line->at;
}

static inline bool is_plain_number(const struct parameter *parameter)
{
	return (parameter->kind == SCALAR_SIGNED || parameter->kind == SCALAR_UNSIGNED ||
		parameter->kind == SCALAR_POINTER) &&
	       parameter->size && parameter->size <= sizeof(uint64_t);
}

static inline uint64_t bits_of(const struct parameter *parameter, uint64_t word)
{
	return value_extend(word, parameter->size * 8, parameter->is_signed);
}

static inline char *put_number(char *to, const struct parameter *parameter, uint64_t word)
{
	return put_json_number(to, bits_of(parameter, word), parameter->kind == SCALAR_SIGNED,
			       parameter->kind == SCALAR_POINTER);
}

static inline bool add_caller(struct line *line, const struct place *caller)
{
	if (!caller->address)
		return true;
	line->at = put_literal(line->at, ",\"caller\":\"");
	place_emit(line_pause(line), ESCAPE_JSON, caller);
	if (!line_resume(line))
		return false;
	*line->at++ = '"';
	return true;
}

static inline bool add_arguments(struct line *line, const struct call *call, const char *piece)
{
	const struct parameter *parameter = call->function->prototype->parameters;

	line->at = put_literal(line->at, ",\"args\":{");
	for (size_t left = call->function->prototype->count; left; left--, parameter++) {
		struct value value;

		line->at = put_piece(line->at, &piece);
		if (is_plain_number(parameter) && parameter->words && !parameter->text &&
		    parameter->word < PROTOTYPE_MAX_WORDS) {
			line->at = put_number(line->at, parameter, call->words[parameter->word]);
			continue;
		}
		value_of_parameter(call, parameter, &value);
		value_emit_json(line_pause(line), &value);
		if (!line_resume(line))
			return false;
	}
	*line->at++ = '}';
	return true;
}

static inline bool add_outcome(struct line *line, const struct call *call)
{
	const struct prototype *prototype = call->function->prototype;

	if (prototype->known && is_plain_number(&prototype->result) &&
	    bits_of(&prototype->result, call->ret) < -(uint64_t)VALUE_MAX_ERRNO) {
		line->at = put_number(put_literal(line->at, ",\"ret\":"), &prototype->result,
				      call->ret);
	} else {
		result_emit_json(line_pause(line), call);
		if (!line_resume(line))
			return false;
	}
	line->at = put_literal(line->at, ",\"duration\":");
	line->at = put_json_number(line->at, call->duration, false, false);
	return true;
}

static void emit_details(struct buffer *out, const struct record *record)
{
	const struct event *event = record->event;

	if (event->type == EVENT_CUSTOM) {
		emit_member_string(out, "kind", event->kind);
		emit_member_string(out, "message", event->message);
		return;
	}
	if (event->depth >= 0) {
		buffer_puts(out, ",\"depth\":");
		emit_unsigned(out, event->depth);
	}
	if (record->caller->source)
		lines_emit_json(out, "caller_source", record->caller->source);
	if (record->error_lines)
		lines_emit_json(out, "err_lines", record->error_lines);
	if (event->no_return)
		buffer_puts(out, ",\"no_return\":true");
	if (event->shown)
		shown_emit_json(out, event);
	if (record->stack_depth || event->stack)
		stack_emit_json(out, record->stack, record->stack_depth);
}

static inline char *put_start(char *to, const struct event *event)
{
	if (event->type == EVENT_ENTRY)
		to = put_literal(to, "{\"type\":\"entry\",\"tracer\":");
	else if (event->type == EVENT_RETURN)
		to = put_literal(to, "{\"type\":\"return\",\"tracer\":");
	else
		to = put_literal(to, "{\"type\":\"custom\",\"tracer\":");
	to = put_unsigned(to, event->tracer->id);
	return put_unsigned(put_literal(to, ",\"ts\":"), event->call->ts);
}

void jsonl_calls_emit(struct jsonl_calls *calls, struct buffer *out, const struct record *record)
{
	const struct event *event = record->event;
	const struct function_text *function = text_of_function(calls, event->call->function);
	const struct buffer *task = text_of_task(calls, event->call);

	if (!function || !task) {
		out->failed = true;
		return;
	}

	struct line line = { .out = out, .room = FIXED_ROOM + task->size + function->room };
	const char *piece = calls->pieces.data + function->offset;

	if (!line_resume(&line))
		return;
	line.at = put_padded(put_start(line.at, event), task->data, task->size);
	line.at = put_piece(line.at, &piece);
	if (!add_caller(&line, record->caller) || !add_arguments(&line, event->call, piece) ||
	    (event->type == EVENT_RETURN && !add_outcome(&line, event->call)))
		return;
	emit_details(line_pause(&line), record);
	buffer_puts(out, "}\n");
}
