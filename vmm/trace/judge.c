/* What a tracer does on a doorbell thread, while the calling vCPU waits. */
#include "vmm/linux/unwind.h"
#include "vmm/trace/core.h"

/* A verdict that is being built at the end of a buffer, which may move as it grows. */
struct draft {
	struct buffer *out;
	size_t start;
	struct verdict head;
};

static size_t append(struct draft *draft, const void *bytes, size_t size)
{
	static const char zeros[sizeof(uint64_t)];
	size_t offset = draft->out->size - draft->start;

	buffer_append(draft->out, bytes, size);
	buffer_append(draft->out, zeros, -draft->out->size % sizeof(zeros));
	return offset;
}

static void read_stack(struct draft *draft, const struct kernel *kernel, const struct call *call,
		       gva_t fp)
{
	struct stack_frame frames[UNWIND_MAX_FRAMES];

	draft->head.stack_depth = unwind_call(kernel, call->caller, call->sp, fp, frames);
	draft->head.stack_at =
		append(draft, frames, draft->head.stack_depth * sizeof(struct stack_frame));
}

static void read_values(struct draft *draft, const struct kernel *kernel,
			const struct binding *binding, const struct call *call, gva_t fp,
			struct expr_scratch *scratch)
{
	if (binding->tracer->info.spec.stack && !call->returned)
		read_stack(draft, kernel, call, fp);
	for (size_t i = 0; i < draft->head.value_count; i++) {
		unsigned int traits = binding->values[i] ? expr_traits(binding->values[i]) : 0;
		struct value value = { .kind = VALUE_ERROR };
		size_t offset = 0;

		if (traits & EXPR_IS_STACK && !call->returned) {
			if (!draft->head.stack_at)
				read_stack(draft, kernel, call, fp);
			value = (struct value){ VALUE_STACK, .size = draft->head.stack_depth *
								     sizeof(struct stack_frame) };
			offset = draft->head.stack_at;
		} else if (traits & EXPR_USES_MEMORY &&
			   !!(traits & EXPR_USES_OUTCOME) == call->returned) {
			scratch->used = 0;
			expr_evaluate(binding->values[i], call, scratch, &value);
			offset = value.bytes ? append(draft, value.bytes, value.size) : 0;
		}
		value.bytes = (const void *)offset;
		if (!draft->out->failed)
			((struct verdict *)(draft->out->data + draft->start))->values[i] = value;
	}
}

static void act(struct draft *draft, const struct binding *binding, const struct call *call,
		struct exo_answer *answer)
{
	const struct tracer *tracer = binding->tracer;

	if (tracer->handler && tracer->acts && (call->returned || !binding->tests_outcome)) {
		draft->head.notes_at = draft->out->size - draft->start;
		handler_run(tracer->handler, call, answer, draft->out);
		draft->head.notes_size = draft->out->size - draft->start - draft->head.notes_at;
		append(draft, NULL, 0);
	}
	if (call->returned)
		return;
	if (tracer->override) {
		answer->flags |= EXO_ANSWER_RESULT;
		answer->result = binding->override;
	} else if (tracer->redirect && !tracer_redirects_all(tracer)) {
		answer->flags |= EXO_ANSWER_JUMP;
		answer->ip = tracer->redirect;
	}
}

/* What cannot be undone must not be done once too often, whichever vCPUs call. */
static bool is_past_limit(const struct binding *binding, const struct call *call)
{
	struct tracer *tracer = binding->tracer;
	uint64_t limit = tracer->info.spec.limit;

	return limit && tracer->acts && call->returned == binding->tests_outcome &&
	       __atomic_fetch_add(&tracer->reserved, 1, __ATOMIC_RELAXED) >= limit;
}

/* Of two tracers that would decide a call's outcome, the older one does. */
static bool is_too_late(const struct tracer *tracer, const struct exo_answer *answer)
{
	return (tracer->override || (tracer->redirect && !tracer_redirects_all(tracer))) &&
	       answer->flags & (EXO_ANSWER_RESULT | EXO_ANSWER_JUMP);
}

bool judge_call(struct engine *engine, const struct binding *binding, const struct call *call,
		const struct exo_question *question, struct exo_answer *answer, struct buffer *out,
		char *scratch)
{
	const struct tracer *tracer = binding->tracer;
	struct expr_scratch room = { scratch, SCRATCH_SIZE, 0 };
	struct draft draft = { out, out->size, { .tracer = tracer->info.id, .match = 1 } };

	if (!call->returned && is_too_late(tracer, answer))
		draft.head.match = 0;
	else if (binding->condition && call->returned == binding->tests_outcome)
		draft.head.match = expr_test(binding->condition, call);

	bool matches = draft.head.match > 0;

	if (matches && is_past_limit(binding, call))
		return false;
	draft.head.value_count = matches ? tracer->values.count : 0;

	size_t size = sizeof(draft.head) + draft.head.value_count * sizeof(struct value);

	if (!buffer_room(out, size))
		return false;
	out->size += size;
	if (matches) {
		read_values(&draft, engine->guest.kernel, binding, call, question->fp, &room);
		act(&draft, binding, call, answer);
	}
	draft.head.size = out->size - draft.start;
	memcpy(out->data + draft.start, &draft.head, sizeof(draft.head));
	return matches && binding->returns;
}

void judge_by_handler(const struct binding *binding, const struct call *call,
		      struct exo_answer *answer, struct buffer *out)
{
	struct verdict head = { .tracer = binding->tracer->info.id,
				.match = 1,
				.notes_at = sizeof(head) };

	if (!buffer_room(out, sizeof(head)))
		return;
	out->size = sizeof(head);
	handler_run(binding->tracer->handler, call, answer, out);
	head.notes_size = out->size - sizeof(head);
	if (head.notes_size && !out->failed) {
		append(&(struct draft){ .out = out }, NULL, 0);
		head.size = out->size;
		memcpy(out->data, &head, sizeof(head));
	} else {
		out->size = 0;
	}
}
