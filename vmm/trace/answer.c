#include "vmm/trace/answer.h"

#include "vmm/linux/unwind.h"
#include "vmm/linux/user_memory.h"
#include "vmm/trace/tracer.h"
#include "vmm/trace/verdict.h"

/* One hypercall. */
struct answering {
	const struct kernel *kernel;
	const struct exo_question *question;
	const struct call *call;
	struct exo_answer *answer;
	struct buffer *out;
	struct expr_scratch scratch;
	bool can_retry;
	bool wants_retry;
	bool rehearsal; /* the call may be sent back for a wrap, so it must not be changed yet */
	bool skipped_acts;
};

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

static void set_value(struct draft *draft, size_t index, struct value value, size_t offset)
{
	value.bytes = (const void *)offset;
	if (!draft->out->failed)
		((struct verdict *)(draft->out->data + draft->start))->values[index] = value;
}

static void read_stack(const struct answering *answering, struct draft *draft)
{
	const struct call *call = answering->call;
	struct stack_frame frames[UNWIND_MAX_FRAMES];

	if (draft->head.stack_at)
		return;
	if (call->copies) {
		size_t count;
		const gva_t *addresses = copies_stack(call->copies, &count);

		draft->head.stack_depth =
			unwind_listed(answering->kernel, addresses, count, frames);
	} else {
		draft->head.stack_depth =
			unwind_call(answering->kernel, call->caller, answering->question->sp,
				    answering->question->fp, frames);
	}
	draft->head.stack_at =
		append(draft, frames, draft->head.stack_depth * sizeof(struct stack_frame));
}

static bool copy_reference(const struct kernel *kernel, const struct parameter *parameter,
			   uint64_t *words)
{
	return !parameter->copy || !kernel_read(kernel, words[parameter->word],
						words + parameter->copy, parameter->size);
}

static void copy_references(const struct answering *answering, struct draft *draft)
{
	const struct call *call = answering->call;
	const struct prototype *prototype = call->function->prototype;
	uint64_t words[PROTOTYPE_MAX_WORDS];

	if (!(call->returned ? prototype->result.copy : prototype->copies_arguments))
		return;
	memcpy(words, call->words, sizeof(words));
	if (call->returned && !copy_reference(answering->kernel, &prototype->result, words))
		return;
	for (size_t i = 0; !call->returned && i < prototype->count; i++)
		if (!copy_reference(answering->kernel, &prototype->parameters[i], words))
			return;
	draft->head.copies_at = append(draft, words, sizeof(words));
}

/* Returns whether it needs a page that is absent. */
static bool read_value(struct answering *answering, struct draft *draft,
		       const struct binding *binding, size_t index, const struct retry *retry)
{
	struct value value;

	answering->scratch.used = 0;
	expr_resume(binding->values[index], retry ? &retry->entry : answering->call,
		    retry ? &retry->memo : NULL, &answering->scratch, &value);
	set_value(draft, index, value, value.bytes ? append(draft, value.bytes, value.size) : 0);
	return value_failed_as(&value, FAILURE_ABSENT);
}

static unsigned int traits_of(const struct expr_program *program)
{
	return program ? expr_traits(program) : 0;
}

/* Returns whether a value needs a page that is absent. */
static bool read_values(struct answering *answering, struct draft *draft,
			const struct binding *binding, const struct retry *retry)
{
	bool returned = answering->call->returned, absent = false;
	bool unwinds = !returned && !function_has_stack(answering->call->function);

	if (binding->tracer->info.spec.stack && unwinds)
		read_stack(answering, draft);
	for (size_t i = 0; i < draft->head.value_count; i++) {
		unsigned int traits = traits_of(binding->values[i]);
		bool late = traits & EXPR_USES_OUTCOME;

		if (traits & EXPR_IS_STACK && unwinds) {
			read_stack(answering, draft);
			set_value(draft, i,
				  (struct value){ VALUE_STACK, .size = draft->head.stack_depth *
								       sizeof(struct stack_frame) },
				  draft->head.stack_at);
		} else if (traits & EXPR_USES_MEMORY && (late ? returned : !returned || retry)) {
			absent |= read_value(answering, draft, binding, i, late ? NULL : retry);
		} else {
			set_value(draft, i, (struct value){ .kind = VALUE_ERROR }, 0);
		}
	}
	return absent;
}

static void prepare_retry(struct answering *answering, struct draft *draft,
			  const struct binding *binding)
{
	const struct call *call = answering->call;
	struct retry retry = { .entry = *call,
			       .address_space = user_address_space(answering->kernel, call->task) };

	answering->wants_retry = true;
	if (answering->rehearsal)
		return;
	draft->head.awaits_retry = true;
	if (binding->condition && !binding->tests_outcome)
		expr_remember(binding->condition, call, &retry.memo);
	for (size_t i = 0; i < draft->head.value_count; i++) {
		const struct expr_program *program = binding->values[i];

		/* The tracer may leave the site before the return, and take its programs along. */
		if (program && !(expr_traits(program) &
				 (EXPR_USES_MEMORY | EXPR_USES_OUTCOME | EXPR_IS_STACK)))
			read_value(answering, draft, binding, i, NULL);
		if (expr_reads_at_entry(program))
			expr_remember(program, call, &retry.memo);
	}
	retries_add(binding->tracer->retries, retry);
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

static struct expr_result test(const struct answering *answering, const struct binding *binding,
			       const struct retry *retry)
{
	const struct call *call = answering->call;

	if (!call->returned && is_too_late(binding->tracer, answering->answer))
		return (struct expr_result){ .holds = false };
	if (binding->condition && call->returned == binding->tests_outcome)
		return expr_decide(binding->condition, call, NULL);
	if (binding->condition && retry)
		return expr_decide(binding->condition, &retry->entry, &retry->memo);
	return (struct expr_result){ .holds = true };
}

/* Returns whether the tracer wants the call's return. */
static bool decide(struct answering *answering, const struct binding *binding,
		   const struct retry *retry)
{
	const struct tracer *tracer = binding->tracer;
	const struct call *call = answering->call;
	struct buffer *out = answering->out;
	struct draft draft = { out, out->size, { .tracer = tracer->info.id, .is_retry = retry } };
	struct expr_result result = draft.head.condition = test(answering, binding, retry);
	bool can_retry = answering->can_retry && binding->may_retry;
	/* What acts on a call has to know now. */
	bool postponed = result.failure == FAILURE_ABSENT && can_retry && !tracer->acts;
	bool acts = result.holds && tracer->acts && !answering->rehearsal;
	bool may_match = result.holds || postponed;

	answering->skipped_acts |= tracer->acts && answering->rehearsal;
	if (acts && is_past_limit(binding, call))
		return false;
	draft.head.value_count = may_match ? tracer->values.count : 0;

	size_t size = sizeof(draft.head) + draft.head.value_count * sizeof(struct value);

	if (!buffer_room(out, size))
		return false;
	out->size += size;
	if (may_match && (read_values(answering, &draft, binding, retry) || postponed) && can_retry)
		prepare_retry(answering, &draft, binding);
	if (tracer->lists)
		copy_references(answering, &draft);
	if (acts)
		act(&draft, binding, call, answering->answer);
	draft.head.size = out->size - draft.start;
	memcpy(out->data + draft.start, &draft.head, sizeof(draft.head));
	return may_match && binding->returns;
}

static void decide_return(struct answering *answering, const struct binding *binding)
{
	const struct tracer *tracer = binding->tracer;
	const struct call *call = answering->call;
	struct retry retry = { 0 };
	/* After exec(), the same addresses mean another program's memory. */
	bool retries = binding->may_retry && retries_take(tracer->retries, call, &retry) &&
		       retry.address_space == user_address_space(answering->kernel, call->task);

	if (retries || (binding->waits_at_return && answering->question->cookie & tracer->cookie))
		decide(answering, binding, retries ? &retry : NULL);
	buffer_free(&retry.memo);
}

/* Returns whether the tracer wants the call's return. */
static bool decide_entry(struct answering *answering, const struct binding *binding)
{
	const struct tracer *tracer = binding->tracer;
	struct retry stale;

	if (!binding->waits_at_entry)
		return binding->returns && !binding->silent;
	/* An earlier call in this very place of a stack has never returned. */
	if (binding->may_retry && !answering->rehearsal &&
	    retries_take(tracer->retries, answering->call, &stale))
		buffer_free(&stale.memo);
	if (!decide(answering, binding, NULL))
		return tracer_grows_trees(tracer);
	if (binding->waits_at_return)
		answering->answer->cookie |= tracer->cookie;
	return true;
}

static void decide_entries(struct answering *answering, const struct binding_list *list)
{
	bool wants_return = false;

	for_each_binding(binding, list)
		wants_return |= decide_entry(answering, binding);
	if (answering->wants_retry)
		answering->answer->flags |= EXO_ANSWER_ASK_AT_RETURN;
	else if (!wants_return && exo_tag_kind(answering->question->record.tag) == EXO_KIND_CALL)
		answering->answer->flags |= EXO_ANSWER_NO_RETURN;
}

static void decide_for_all(const struct kernel *kernel, const struct binding_list *list,
			   struct hypercall *hypercall)
{
	const struct exo_question *question = hypercall->question;
	struct answering answering = { .kernel = kernel,
				       .question = question,
				       .call = &hypercall->call,
				       .answer = &hypercall->answer,
				       .out = hypercall->attachment,
				       .scratch = { hypercall->scratch, HYPERCALL_SCRATCH_SIZE,
						    0 } };

	if (answering.call->returned) {
		for_each_binding(binding, list)
			decide_return(&answering, binding);
		return;
	}
	answering.can_retry = question->can_ask_at_return;
	answering.rehearsal =
		answering.can_retry && exo_tag_kind(question->record.tag) == EXO_KIND_ENTRY;
	decide_entries(&answering, list);
	if (answering.skipped_acts && !answering.wants_retry) {
		answering.rehearsal = answering.can_retry = false;
		answering.out->size = 0;
		decide_entries(&answering, list);
	}
}

/* For a binding that is `only_handled`. It adds a verdict only if there are events. */
static void run_lone_handler(const struct binding *binding, const struct call *call,
			     struct exo_answer *answer, struct buffer *out)
{
	struct verdict head = { .tracer = binding->tracer->info.id,
				.condition.holds = true,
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

static uint64_t *answer_tracers(const struct kernel *kernel, const struct binding_list *list,
				struct hypercall *hypercall)
{
	if (list->count != 1 || !list->items->only_handled ||
	    exo_tag_kind(hypercall->question->record.tag) != EXO_KIND_ENTRY) {
		decide_for_all(kernel, list, hypercall);
		return NULL;
	}
	run_lone_handler(list->items, &hypercall->call, &hypercall->answer, hypercall->attachment);
	return hypercall->attachment->size ? NULL : &list->items->tracer->answered;
}

static void show_observers(const struct kernel *kernel, const struct binding_list *list,
			   struct hypercall *hypercall)
{
	const struct observation observation = { kernel,
						 &hypercall->call,
						 hypercall->site->callsite.address,
						 hypercall->question->fp,
						 hypercall->question->sp,
						 &hypercall->answer };

	hypercall->call.ts = clock_await_time(hypercall->clock, hypercall->question->record.time);
	for_each_binding(binding, list) {
		struct observer *observer = binding->tracer->info.observer;

		if (observer && observer->of_returns == hypercall->call.returned)
			observer->see(observer, &observation);
	}
}

uint64_t *answer_hypercall(const struct kernel *kernel, const struct bindings *bindings,
			   struct hypercall *hypercall)
{
	const struct binding_list *list = bindings_at(bindings, hypercall->site);
	bool is_lone_return = hypercall_is_lone_return(hypercall);
	uint64_t *finished = NULL;
	size_t observers = 0;

	for_each_binding(binding, list)
		observers += binding->tracer->info.observer != NULL;
	if (observers && observers == list->count)
		finished = &list->items->tracer->answered;
	else if (!is_lone_return)
		finished = answer_tracers(kernel, list, hypercall);
	if (observers && hypercall->call.returned == is_lone_return &&
	    !hypercall_comes_again(hypercall))
		show_observers(kernel, list, hypercall);
	return finished;
}

void answer_from_copies(const struct kernel *kernel, const struct binding_list *list,
			const struct call *entry, struct copies *copies,
			struct expr_scratch scratch, struct buffer *out)
{
	struct call call = *entry;
	struct exo_answer unused = { 0 };
	struct answering answering = {
		.kernel = kernel, .call = &call, .answer = &unused, .out = out, .scratch = scratch
	};

	call.task = copies->task;
	call.copies = copies;
	out->size = 0;
	out->failed = false;
	for_each_binding(binding, list) {
		size_t start = out->size;

		copies->have_missed = false;
		if (binding->waits_at_entry && binding->only_reads)
			decide(&answering, binding, NULL);
		/* The call had begun before this tracer came. */
		if (copies->have_missed && copies->are_outdated)
			out->size = start;
	}
}
