#include "vmm/trace/calls.h"

#include <string.h>

#include "vmm/linux/symbols.h"
#include "vmm/trace/answer.h"
#include "vmm/trace/tree.h"

#define NEARBY 4096

static void count_filtered(struct tracer *tracer)
{
	tracer->info.counters.hits++;
	tracer->info.counters.filtered++;
}

/* Nothing has been sent for it, and nothing need be if its tracer has had enough. */
static bool is_undecided(const struct frame *frame)
{
	return frame->undecided || (frame->tree && !frame->owns_tree);
}

static struct sighting sighting_of(const struct calls *calls, const struct frame *frame)
{
	const struct tracer *tracer = frame->tracer;

	return (struct sighting){
		.tracer = frame->tracer,
		.binding = bindings_find(calls->delivery->bindings, frame->site, tracer),
		.entry = &frame->call,
		.entry_verdict = frame->verdict,
		.depth = frame->depth,
		.no_return = frame->only_retries && tracer->info.returns && tracer->lists,
	};
}

static bool awaits_condition(const struct verdict *verdict)
{
	return verdict && verdict->awaits_retry && verdict->condition.failure;
}

/* Settles what was put off until a return that will not be seen. `lost`: it has returned. */
static void give_up(struct calls *calls, struct frame *frame, bool lost)
{
	struct tracer *tracer = frame->tracer;
	enum tree_fate fate = lost ? TREE_LOST : TREE_UNDECIDED;

	if (frame->held) {
		struct sighting sighting = sighting_of(calls, frame);

		deliver_entry(calls->delivery, &sighting);
		fate = TREE_KEPT;
	} else if (frame->undecided && awaits_condition(frame->verdict) && !tracer->full_at) {
		deliver_rejection(calls->delivery, tracer, frame->call.cpu,
				  frame->verdict->condition);
		fate = TREE_LOST;
	} else if (frame->undecided && lost) {
		deliver_loss(calls->delivery, tracer,
			     (struct lost_calls){ CAUSE_NO_RETURN, frame->call.cpu, 1 });
	}
	if (frame->owns_tree)
		tree_finish(calls->delivery, frame->tree, tracer, fate);
	if (frame->only_retries) {
		tracer->info.counters.in_flight--;
		tracer->undecided -= is_undecided(frame);
	}
}

/* Its return will not be seen. A task that has ended leaves its calls in flight for good. */
static void abandon(struct calls *calls, struct frame *frame, bool task_ended)
{
	struct tracer *tracer = frame->tracer;
	struct tracer_counters *counters = &tracer->info.counters;

	if (frame->wrapped && !frame->hides && !frame->only_retries && !task_ended) {
		counters->in_flight--;
		tracer->undecided -= is_undecided(frame);
		tracer->lost_returns -= !!tracer->lost_returns;
		if (frame->tree && !frame->owns_tree)
			tree_miss_return(frame->tree, frame->place);
		else
			counters->missed_returns++;
	}
	give_up(calls, frame, !task_ended);
	frames_pop(&calls->frames, frame->stack);
}

static bool have_one_caller(const struct calls *calls, const struct call *a, const struct call *b)
{
	struct symbol symbol;

	return a->caller - b->caller + NEARBY < 2 * NEARBY &&
	       symbol_at(calls->delivery->kernel, a->caller - 1, &symbol) &&
	       b->caller - 1 - symbol.address < symbol.size;
}

/* Must the frame's call have ended, if this one begins on the same stack? */
static bool is_over(const struct calls *calls, const struct frame *frame, const struct call *call)
{
	if (frame->wrapped || frame->call.sp < call->sp)
		return frame->call.sp <= call->sp;
	/* A tail call from a function that is not wrapped looks like another call by its caller. */
	if (frame->call.caller == call->caller)
		return frame->call.sp == call->sp && frame->call.function == call->function;
	return frame->call.sp == call->sp || have_one_caller(calls, &frame->call, call);
}

/* exec() gives a thread its leader's id, and an interrupt stack serves every task. */
static bool is_another_tasks(const struct frame *frame, const struct call *call)
{
	return frame->call.tid != call->tid && frame->stack % 2 == 0 &&
	       (call->tid != call->pid || frame->call.pid != call->pid);
}

static void clear_stack(struct calls *calls, struct hit *hit)
{
	for (struct frame *top; (top = frames_top(&calls->frames, hit->stack));) {
		bool ended = is_another_tasks(top, &hit->call);

		if (!ended && !is_over(calls, top, &hit->call)) {
			if (top->stack % 2 == 0)
				hit->call.former_tid = call_former_tid(&top->call, hit->call.tid);
			break;
		}
		abandon(calls, top, ended);
	}
}

static inline struct frame *push(struct calls *calls, const struct hit *hit,
				 const struct sighting *sighting)
{
	struct frame *frame = frames_push(&calls->frames, hit->stack);

	if (!frame)
		return NULL;
	frame->tracer = sighting->tracer;
	frame->site = hit->site;
	frame->verdict = sighting->entry_verdict ? verdict_copy(sighting->entry_verdict) : NULL;
	frame->counter = hit->entered;
	frame->depth = sighting->depth;
	frame->wrapped = hit->wrapped;
	frame->call = hit->call;
	sighting->tracer->info.counters.in_flight += frame->wrapped;
	return frame;
}

/* The call in whose tree this one lies. An interrupt is no part of what it interrupts. */
static const struct frame *find_parent(struct calls *calls, const struct hit *hit,
				       const struct tracer *tracer)
{
	const struct frame *frame = frames_top(&calls->frames, hit->stack);

	while (frame && frame->tracer != tracer)
		frame = frame->below;
	if (!frame || frame->hides)
		return NULL;
	return hit->call.context <= frame->call.context || hit->site->interrupt_edge ? frame : NULL;
}

/* A frame for a call whose entry is not sent before its return, nor anything in its tree. */
static struct frame *push_unsent(struct calls *calls, const struct hit *hit,
				 const struct sighting *sighting)
{
	bool needs_tree = tracer_grows_trees(sighting->tracer);
	struct tree *tree = needs_tree && hit->wrapped ? tree_create() : NULL;
	struct frame *frame =
		hit->wrapped && (tree || !needs_tree) ? push(calls, hit, sighting) : NULL;

	if (!frame) {
		free(tree);
		return NULL;
	}
	frame->tree = tree;
	frame->owns_tree = needs_tree;
	frame->only_retries = !sighting->binding->returns;
	return frame;
}

/* Keeps back the entry of a call that is wanted, if its return will complete its values. */
static bool hold(struct calls *calls, const struct hit *hit, const struct sighting *sighting)
{
	const struct verdict *verdict = sighting->entry_verdict;
	struct frame *frame =
		verdict && verdict->awaits_retry ? push_unsent(calls, hit, sighting) : NULL;

	if (frame)
		frame->held = true;
	return frame;
}

static void enter_tree(struct calls *calls, const struct hit *hit, struct sighting *sighting,
		       const struct frame *parent)
{
	struct tracer *tracer = sighting->tracer;
	bool is_instant = hit->site->function.is_instant;

	sighting->depth = parent->depth + 1;
	if (tracer->info.spec.depth && (uint64_t)sighting->depth > tracer->info.spec.depth &&
	    !hit->site->interrupt_edge) {
		count_filtered(tracer);
		return;
	}
	if (!parent->tree && !hit->site->interrupt_edge && hold(calls, hit, sighting))
		return;

	struct frame *frame = is_instant ? NULL : push(calls, hit, sighting);
	size_t place = TREE_FULL;

	if (hit->site->interrupt_edge) {
		if (frame) {
			frame->hides = true;
			tracer->info.counters.in_flight -= frame->wrapped;
		}
		return;
	}
	sighting->no_return = !frame || !frame->wrapped;
	if (parent->tree)
		place = tree_add_entry(calls->delivery, parent->tree, sighting, hit->site);
	else
		deliver_entry(calls->delivery, sighting);
	if (frame) {
		frame->tree = parent->tree;
		frame->place = place;
		tracer->undecided += frame->tree && frame->wrapped;
	}
}

static void defer(struct calls *calls, const struct hit *hit, const struct sighting *sighting)
{
	struct tracer *tracer = sighting->tracer;
	struct frame *frame = push_unsent(calls, hit, sighting);

	if (frame) {
		frame->undecided = true;
		tracer->undecided++;
		return;
	}
	tracer->info.counters.missed_returns += sighting->binding->returns;
	deliver_loss(calls->delivery, tracer,
		     (struct lost_calls){ CAUSE_NO_RETURN, hit->call.cpu, 1 });
}

static void enter_root(struct calls *calls, const struct hit *hit, struct sighting *sighting)
{
	const struct binding *binding = sighting->binding;
	struct tracer *tracer = sighting->tracer;
	struct expr_result result = { .holds = true };

	if (!binding->tests_outcome)
		result = deliver_test(sighting);
	if (result.holds ? binding->deferred : awaits_condition(sighting->entry_verdict)) {
		defer(calls, hit, sighting);
		return;
	}
	if (!result.holds) {
		deliver_rejection(calls->delivery, tracer, hit->call.cpu, result);
		return;
	}
	deliver_match(tracer);
	if (hold(calls, hit, sighting))
		return;
	sighting->no_return = binding->returns ? !hit->wrapped || !push(calls, hit, sighting) :
						 tracer->info.returns && tracer->lists;
	deliver_entry(calls->delivery, sighting);
}

/* A vCPU that was stopped in a trampoline finishes as the site's earlier tracers wanted. */
static bool began_earlier(const struct hit *hit, struct binding *binding,
			  const struct verdict *verdict)
{
	uint64_t bit = 1ULL << hit->call.cpu % 64;
	bool first = binding->settling & bit;

	binding->settling &= ~bit;
	return (binding->waits_at_entry && !verdict) ||
	       (first && binding->returns && !hit->wrapped);
}

static void enter(struct calls *calls, const struct hit *hit, struct binding *binding)
{
	struct tracer *tracer = binding->tracer;
	struct sighting sighting = {
		.tracer = tracer,
		.binding = binding,
		.entry = &hit->call,
		.entry_verdict = verdict_find(hit->attachment, tracer->info.id),
		.depth = tracer_grows_trees(tracer) ? 0 : -1,
	};
	const struct frame *parent =
		tracer_grows_trees(tracer) ? find_parent(calls, hit, tracer) : NULL;

	if (parent)
		enter_tree(calls, hit, &sighting, parent);
	else if (binding->root && !tracer->full_at &&
		 !began_earlier(hit, binding, sighting.entry_verdict))
		enter_root(calls, hit, &sighting);
	else
		return;
	if (sighting.entry_verdict)
		deliver_notes(calls->delivery, tracer, &hit->call, sighting.entry_verdict);
}

static inline void list_plainly(struct calls *calls, enum event_type type,
				const struct tracer *tracer, const struct call *call,
				bool no_return)
{
	struct event *event = &calls->plain_event;

	event->type = type;
	event->ts = call->ts;
	event->kernel = calls->delivery->kernel;
	event->tracer = &tracer->info;
	event->call = call;
	event->depth = -1;
	event->no_return = no_return;
	calls->delivery->sink.send(calls->delivery->sink.context, event);
}

/* Returns false, having done nothing, if the call needs more thought after all. */
static bool enter_plainly(struct calls *calls, const struct hit *hit, const struct binding *binding)
{
	struct tracer *tracer = binding->tracer;

	if (binding->returns) {
		const struct sighting sighting = { .tracer = tracer, .depth = -1 };
		bool usual = hit->wrapped && !hit->attachment && !tracer->full_at &&
			     !(binding->settling & 1ULL << hit->call.cpu % 64);
		struct frame *frame = usual ? push(calls, hit, &sighting) : NULL;

		if (!frame)
			return false;
		frame->plain = true;
	}
	tracer->info.counters.hits++;
	tracer->info.counters.delivered++;
	list_plainly(calls, EVENT_ENTRY, tracer, &hit->call,
		     tracer->info.returns && !binding->returns);
	return true;
}

static void take_entry(struct calls *calls, struct hit *hit, const struct binding_list *list)
{
	if (calls->frames.count)
		clear_stack(calls, hit);
	if (hit->attachment)
		verdicts_give_copies(hit->attachment, &hit->call);
	for_each_binding(binding, list)
		if (!(binding->plain && enter_plainly(calls, hit, binding)) && !binding->silent)
			enter(calls, hit, binding);
}

/* Sends a call whose entry was kept back. `tree` is what it called, or NULL. */
static void send_whole(struct calls *calls, const struct sighting *sighting, struct tree *tree)
{
	deliver_entry(calls->delivery, sighting);
	if (tree)
		tree_finish(calls->delivery, tree, sighting->tracer, TREE_KEPT);
	if (sighting->binding && sighting->binding->returns)
		deliver_return(calls->delivery, sighting);
}

/* An undecided call has returned. */
static void decide(struct calls *calls, const struct sighting *sighting, struct tree *tree)
{
	struct tracer *tracer = sighting->tracer;
	const struct binding *binding = sighting->binding;
	enum tree_fate fate = TREE_UNDECIDED;

	if (!tracer->full_at && binding && binding->root) {
		struct expr_result result = deliver_test(sighting);

		if (result.holds) {
			deliver_match(tracer);
			send_whole(calls, sighting, tree);
			return;
		}
		deliver_rejection(calls->delivery, tracer, sighting->exit->cpu, result);
		fate = expr_is_undecided(result) ? TREE_LOST : TREE_REJECTED;
	}
	if (tree)
		tree_finish(calls->delivery, tree, tracer, fate);
}

static void leave(struct calls *calls, struct frame *frame, const struct call *exit,
		  const struct attachment *verdicts)
{
	struct tracer *tracer = frame->tracer;
	struct sighting sighting = sighting_of(calls, frame);
	bool is_root = sighting.binding && sighting.binding->root;

	sighting.exit = exit;
	sighting.exit_verdict = verdict_find(verdicts, tracer->info.id);
	tracer->info.counters.in_flight--;
	tracer->undecided -= is_undecided(frame);
	if (sighting.exit_verdict)
		deliver_notes(calls->delivery, tracer, exit, sighting.exit_verdict);
	if (frame->undecided)
		decide(calls, &sighting, frame->tree);
	else if (frame->held)
		send_whole(calls, &sighting, frame->tree);
	else if (frame->tree)
		tree_add_return(calls->delivery, frame->tree, frame->place, &sighting,
				is_root ? deliver_test(&sighting) : (struct expr_result){ 0 });
	else
		deliver_return(calls->delivery, &sighting);
}

static void take_return(struct calls *calls, struct hits *hits, const struct hit *hit)
{
	for (struct frame *top; (top = frames_top(&calls->frames, hit->stack));) {
		if (top->call.sp < hit->call.sp) {
			abandon(calls, top, top->call.pid != hit->call.pid && hit->stack % 2 == 0);
			continue;
		}
		if (top->call.sp != hit->call.sp || !top->wrapped || top->site != hit->site)
			break;
		if (top->plain) {
			hits_complete(hits, hit, &top->call, top->counter);
			top->tracer->info.counters.in_flight--;
			list_plainly(calls, EVENT_RETURN, top->tracer, &top->call, false);
		} else if (!top->hides) {
			struct call exit = top->call;

			hits_complete(hits, hit, &exit, top->counter);
			if (hit->attachment)
				verdicts_give_copies(hit->attachment, &exit);
			leave(calls, top, &exit, hit->attachment);
		}
		frames_pop(&calls->frames, hit->stack);
	}
}

/* From here on, the call is like one that has asked. */
static void take_copies(struct calls *calls, struct hits *hits, struct hit *hit,
			const struct binding_list *list)
{
	struct delivery *delivery = calls->delivery;
	struct buffer *verdicts = &calls->verdicts;

	answer_from_copies(delivery->kernel, list, &hit->call, &hits->copies,
			   (struct expr_scratch){ delivery->scratch, DELIVER_SCRATCH_SIZE, 0 },
			   verdicts);

	const struct attachment attachment = { verdicts->data, verdicts->size, false };

	hit->attachment = verdicts->failed ? NULL : &attachment;
	take_entry(calls, hit, list);
	hit->attachment = NULL;
	for_each_binding(binding, list)
		if (verdicts->failed && binding->waits_at_entry)
			deliver_loss(delivery, binding->tracer,
				     (struct lost_calls){ CAUSE_NOT_RECORDED, hit->call.cpu, 1 });
}

static void take_whole(struct calls *calls, const struct hit *hit, const struct binding_list *list)
{
	struct call entry = hit->call;

	entry.ts -= MIN(entry.duration, entry.ts);
	entry.returned = false;
	for_each_binding(binding, list) {
		const struct sighting sighting = { .tracer = binding->tracer,
						   .binding = binding,
						   .entry = &entry,
						   .exit = &hit->call,
						   .depth = -1 };

		if (binding->tests_outcome && !binding->waits_at_entry &&
		    !tracer_grows_trees(binding->tracer) &&
		    (int64_t)(hit->entered - binding->tracer->armed_at) >= 0)
			decide(calls, &sighting, NULL);
	}
}

void calls_take_all(struct calls *calls, struct hits *hits)
{
	for (struct hit hit; hits_next(hits, &hit);) {
		if (hit.kind == HIT_RETURN) {
			take_return(calls, hits, &hit);
			continue;
		}

		const struct binding_list *list = bindings_at(calls->delivery->bindings, hit.site);

		if (hit.kind == HIT_WHOLE)
			take_whole(calls, &hit, list);
		else if (hit.has_copies)
			take_copies(calls, hits, &hit, list);
		else if (list->count)
			take_entry(calls, &hit, list);
	}
}

struct forgetting {
	struct calls *calls;
	const struct tracer *tracer;
};

static bool is_forgotten(void *context, struct frame *frame)
{
	const struct forgetting *job = context;

	if (frame->tracer != job->tracer)
		return false;
	give_up(job->calls, frame, false);
	return true;
}

void calls_forget(struct calls *calls, const struct tracer *tracer)
{
	struct forgetting job = { calls, tracer };

	frames_remove_if(&calls->frames, is_forgotten, &job);
}
