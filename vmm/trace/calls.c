/* Gives each record to its site's tracers, and pairs returns with their entries. */
#include "vmm/linux/symbols.h"
#include "vmm/trace/core.h"

#define NEARBY 4096
#define USUAL_WORDS 8

/* An entry on its way through the bindings of its site. */
struct arrival {
	struct engine *engine;
	struct site *site;
	const struct verdicts *verdicts;
	gva_t stack;
	uint64_t counter;
	bool wrapped;
	struct call call;
};

/* A copy of known size is faster. What lies past `count` words is our own memory. */
static inline void copy_arguments(uint64_t *to, const uint64_t *from, uint32_t count)
{
	copy_words(to, from, USUAL_WORDS);
	if (count > USUAL_WORDS)
		copy_words(to + USUAL_WORDS, from + USUAL_WORDS, PROTOTYPE_MAX_WORDS - USUAL_WORDS);
}

/* Of a WHOLE record. */
static void read_outcome(struct call *call, const struct guest_clock *clock,
			 const struct exo_record *record)
{
	const uint64_t *outcome = record->words + exo_tag_words(record->tag);

	call->ret = outcome[EXO_OUTCOME_RESULT];
	call->ret_high = outcome[EXO_OUTCOME_SECOND_RESULT];
	call->duration = clock_between(clock, outcome[EXO_OUTCOME_ENTRY_TIME], record->time);
}

/* Hypercall threads cannot, since the clock's samples come through the rings. */
static void discount_stops(struct call *call, const struct guest_clock *clock,
			   const struct exo_record *record)
{
	uint64_t entered = record->words[exo_tag_words(record->tag) + EXO_OUTCOME_ENTRY_TIME];

	call->duration = clock_duration(clock, entered, record->time);
}

struct site *call_decode(const struct guest *guest, unsigned int cpu,
			 const struct exo_record *record, struct call *out)
{
	const struct site_list *sites = &guest->table.by_slot;
	uint32_t slot = exo_tag_site(record->tag), words = exo_tag_words(record->tag);
	struct site *site = slot < sites->count ? sites->items[slot] : NULL;
	uint32_t count = record->preempt_count;

	if (!site || !site->bindings.count || words > EXO_MAX_WORDS)
		return NULL;
	out->function = &site->function;
	out->cpu = cpu;
	out->pid = record->pid;
	out->tid = record->tid;
	out->context = count & guest->masks.nmi		    ? CONTEXT_NMI :
		       count & guest->masks.hardirq	    ? CONTEXT_HARDIRQ :
		       count & guest->masks.serving_softirq ? CONTEXT_SOFTIRQ :
							      CONTEXT_TASK;
	out->preempt_depth = count;
	out->caller = record->value;
	out->sp = record->sp;
	out->task = 0;
	out->renamed = false;
	out->copied = 0;
	out->former_tid = 0;
	out->returned = exo_tag_kind(record->tag) == EXO_KIND_WHOLE;
	out->ret = out->ret_high = out->duration = 0;
	if (out->returned)
		read_outcome(out, &guest->clock, record);
	copy_words(out->comm, record->comm, WORDS_IN(out->comm));
	copy_arguments(out->words, record->words, words);
	return site;
}

static gva_t stack_of(const struct guest *guest, unsigned int cpu, gva_t sp)
{
	const struct task_layout *layout = &guest->runtime.layout;
	gva_t interrupts = guest->interrupt_stacks[cpu];

	if (sp - interrupts <= layout->interrupt_stack_size)
		return interrupts + 1;
	return align_down(sp - 1, layout->stack_size);
}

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

static struct sighting sighting_of(const struct frame *frame)
{
	const struct tracer *tracer = frame->tracer;

	return (struct sighting){
		.tracer = frame->tracer,
		.binding = site_binding(frame->site, tracer),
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
static void give_up(struct engine *engine, struct frame *frame, bool lost)
{
	struct tracer *tracer = frame->tracer;
	enum tree_fate fate = lost ? TREE_LOST : TREE_UNDECIDED;

	if (frame->held) {
		struct sighting sighting = sighting_of(frame);

		deliver_entry(engine, &sighting);
		fate = TREE_KEPT;
	} else if (frame->undecided && awaits_condition(frame->verdict) && !tracer->full_at) {
		deliver_rejection(engine, tracer, frame->call.cpu, frame->verdict->condition);
		fate = TREE_LOST;
	} else if (frame->undecided && lost) {
		deliver_loss(engine, tracer,
			     (struct lost_calls){ CAUSE_NO_RETURN, frame->call.cpu, 1 });
	}
	if (frame->owns_tree)
		tree_finish(engine, frame->tree, tracer, fate);
	if (frame->only_retries) {
		tracer->info.counters.in_flight--;
		tracer->undecided -= is_undecided(frame);
	}
}

/* Its return will not be seen. A task that has ended leaves its calls in flight for good. */
static void abandon(struct engine *engine, struct frame *frame, bool task_ended)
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
	give_up(engine, frame, !task_ended);
	frames_pop(&engine->frames, frame->stack);
}

static bool have_one_caller(const struct engine *engine, const struct call *a, const struct call *b)
{
	struct symbol symbol;

	return a->caller - b->caller + NEARBY < 2 * NEARBY &&
	       symbol_at(engine->guest.kernel, a->caller - 1, &symbol) &&
	       b->caller - 1 - symbol.address < symbol.size;
}

/* Must the frame's call have ended, if this one begins on the same stack? */
static bool is_over(const struct engine *engine, const struct frame *frame, const struct call *call)
{
	if (frame->wrapped || frame->call.sp < call->sp)
		return frame->call.sp <= call->sp;
	/* A tail call from a function that is not wrapped looks like another call by its caller. */
	if (frame->call.caller == call->caller)
		return frame->call.sp == call->sp && frame->call.function == call->function;
	return frame->call.sp == call->sp || have_one_caller(engine, &frame->call, call);
}

/* exec() gives a thread its leader's id, and an interrupt stack serves every task. */
static bool is_another_tasks(const struct frame *frame, const struct call *call)
{
	return frame->call.tid != call->tid && frame->stack % 2 == 0 &&
	       (call->tid != call->pid || frame->call.pid != call->pid);
}

/* Of a task that has `tid` now, and is inside this call. */
static inline int32_t former_tid(const struct call *open, int32_t tid)
{
	return open->tid == tid ? open->former_tid : open->tid;
}

static void clear_stack(struct arrival *arrival)
{
	struct engine *engine = arrival->engine;

	for (struct frame *top; (top = frames_top(&engine->frames, arrival->stack));) {
		bool ended = is_another_tasks(top, &arrival->call);

		if (!ended && !is_over(engine, top, &arrival->call)) {
			if (top->stack % 2 == 0)
				arrival->call.former_tid =
					former_tid(&top->call, arrival->call.tid);
			break;
		}
		abandon(engine, top, ended);
	}
}

static inline struct frame *push(const struct arrival *arrival, const struct sighting *sighting)
{
	struct frame *frame = frames_push(&arrival->engine->frames, arrival->stack);

	if (!frame)
		return NULL;
	frame->tracer = sighting->tracer;
	frame->site = arrival->site;
	frame->verdict = sighting->entry_verdict ? verdict_copy(sighting->entry_verdict) : NULL;
	frame->counter = arrival->counter;
	frame->depth = sighting->depth;
	frame->wrapped = arrival->wrapped;
	frame->call = arrival->call;
	sighting->tracer->info.counters.in_flight += frame->wrapped;
	return frame;
}

/* The call in whose tree this one lies. An interrupt is no part of what it interrupts. */
static const struct frame *find_parent(const struct arrival *arrival, const struct tracer *tracer)
{
	const struct frame *frame = frames_top(&arrival->engine->frames, arrival->stack);

	while (frame && frame->tracer != tracer)
		frame = frame->below;
	if (!frame || frame->hides)
		return NULL;
	return arrival->call.context <= frame->call.context || arrival->site->interrupt_edge ?
		       frame :
		       NULL;
}

/* A frame for a call whose entry is not sent before its return, nor anything in its tree. */
static struct frame *push_unsent(const struct arrival *arrival, const struct sighting *sighting)
{
	bool needs_tree = tracer_grows_trees(sighting->tracer);
	struct tree *tree = needs_tree && arrival->wrapped ? tree_create() : NULL;
	struct frame *frame =
		arrival->wrapped && (tree || !needs_tree) ? push(arrival, sighting) : NULL;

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
static bool hold(const struct arrival *arrival, const struct sighting *sighting)
{
	const struct verdict *verdict = sighting->entry_verdict;
	struct frame *frame =
		verdict && verdict->awaits_retry ? push_unsent(arrival, sighting) : NULL;

	if (frame)
		frame->held = true;
	return frame;
}

static void enter_tree(const struct arrival *arrival, struct sighting *sighting,
		       const struct frame *parent)
{
	struct tracer *tracer = sighting->tracer;
	bool is_tracepoint = arrival->site->function.is_tracepoint;

	sighting->depth = parent->depth + 1;
	if (tracer->info.spec.depth && (uint64_t)sighting->depth > tracer->info.spec.depth &&
	    !arrival->site->interrupt_edge) {
		count_filtered(tracer);
		return;
	}
	if (!parent->tree && !arrival->site->interrupt_edge && hold(arrival, sighting))
		return;

	struct frame *frame = is_tracepoint ? NULL : push(arrival, sighting);
	size_t place = TREE_FULL;

	if (arrival->site->interrupt_edge) {
		if (frame) {
			frame->hides = true;
			tracer->info.counters.in_flight -= frame->wrapped;
		}
		return;
	}
	sighting->no_return = !frame || !frame->wrapped;
	if (parent->tree)
		place = tree_add_entry(arrival->engine, parent->tree, sighting, arrival->site);
	else
		deliver_entry(arrival->engine, sighting);
	if (frame) {
		frame->tree = parent->tree;
		frame->place = place;
		tracer->undecided += frame->tree && frame->wrapped;
	}
}

static void defer(const struct arrival *arrival, const struct sighting *sighting)
{
	struct tracer *tracer = sighting->tracer;
	struct frame *frame = push_unsent(arrival, sighting);

	if (frame) {
		frame->undecided = true;
		tracer->undecided++;
		return;
	}
	tracer->info.counters.missed_returns += sighting->binding->returns;
	deliver_loss(arrival->engine, tracer,
		     (struct lost_calls){ CAUSE_NO_RETURN, arrival->call.cpu, 1 });
}

static void enter_root(const struct arrival *arrival, struct sighting *sighting)
{
	const struct binding *binding = sighting->binding;
	struct tracer *tracer = sighting->tracer;
	struct expr_result result = { .holds = true };

	if (!binding->tests_outcome)
		result = deliver_test(sighting);
	if (result.holds ? binding->deferred : awaits_condition(sighting->entry_verdict)) {
		defer(arrival, sighting);
		return;
	}
	if (!result.holds) {
		deliver_rejection(arrival->engine, tracer, arrival->call.cpu, result);
		return;
	}
	deliver_match(tracer);
	if (hold(arrival, sighting))
		return;
	sighting->no_return = binding->returns ? !arrival->wrapped || !push(arrival, sighting) :
						 tracer->info.returns && tracer->lists;
	deliver_entry(arrival->engine, sighting);
}

/* A vCPU that was stopped in a trampoline finishes as the site's earlier tracers wanted. */
static bool began_earlier(const struct arrival *arrival, struct binding *binding,
			  const struct verdict *verdict)
{
	uint64_t bit = 1ULL << arrival->call.cpu % 64;
	bool first = binding->settling & bit;

	binding->settling &= ~bit;
	return (binding->waits_at_entry && !verdict) ||
	       (first && binding->returns && arrival->site->wraps && !arrival->wrapped);
}

static void enter(const struct arrival *arrival, struct binding *binding)
{
	struct engine *engine = arrival->engine;
	struct tracer *tracer = binding->tracer;
	struct sighting sighting = {
		.tracer = tracer,
		.binding = binding,
		.entry = &arrival->call,
		.entry_verdict = verdict_find(arrival->verdicts, tracer->info.id),
		.depth = tracer_grows_trees(tracer) ? 0 : -1,
	};
	const struct frame *parent =
		tracer_grows_trees(tracer) ? find_parent(arrival, tracer) : NULL;

	if (parent)
		enter_tree(arrival, &sighting, parent);
	else if (binding->root && !tracer->full_at &&
		 !began_earlier(arrival, binding, sighting.entry_verdict))
		enter_root(arrival, &sighting);
	else
		return;
	if (sighting.entry_verdict)
		deliver_notes(engine, tracer, &arrival->call, sighting.entry_verdict);
}

static inline void list_plainly(struct engine *engine, enum event_type type,
				const struct tracer *tracer, const struct call *call,
				bool no_return)
{
	struct event *event = &engine->plain_event;

	event->type = type;
	event->ts = call->ts;
	event->kernel = engine->guest.kernel;
	event->tracer = &tracer->info;
	event->call = call;
	event->depth = -1;
	event->no_return = no_return;
	engine->options.sink.send(engine->options.sink.context, event);
}

/* Returns false, having done nothing, if the call needs more thought after all. */
static bool enter_plainly(const struct arrival *arrival, const struct binding *binding)
{
	struct tracer *tracer = binding->tracer;

	if (binding->returns) {
		const struct sighting sighting = { .tracer = tracer, .depth = -1 };
		bool usual = arrival->wrapped && !arrival->verdicts && !tracer->full_at &&
			     !(binding->settling & 1ULL << arrival->call.cpu % 64);
		struct frame *frame = usual ? push(arrival, &sighting) : NULL;

		if (!frame)
			return false;
		frame->plain = true;
	}
	tracer->info.counters.hits++;
	tracer->info.counters.delivered++;
	list_plainly(arrival->engine, EVENT_ENTRY, tracer, &arrival->call,
		     tracer->info.returns && !binding->returns);
	return true;
}

static void take_entry(struct arrival *arrival)
{
	if (arrival->engine->frames.count)
		clear_stack(arrival);
	if (arrival->verdicts)
		verdicts_give_copies(arrival->verdicts, &arrival->call);
	for_each_binding(binding, arrival->site)
		if (!(binding->plain && enter_plainly(arrival, binding)) && !binding->silent)
			enter(arrival, binding);
}

/* Sends a call whose entry was kept back. `tree` is what it called, or NULL. */
static void send_whole(struct engine *engine, const struct sighting *sighting, struct tree *tree)
{
	deliver_entry(engine, sighting);
	if (tree)
		tree_finish(engine, tree, sighting->tracer, TREE_KEPT);
	if (sighting->binding && sighting->binding->returns)
		deliver_return(engine, sighting);
}

/* An undecided call has returned. */
static void decide(struct engine *engine, const struct sighting *sighting, struct tree *tree)
{
	struct tracer *tracer = sighting->tracer;
	const struct binding *binding = sighting->binding;
	enum tree_fate fate = TREE_UNDECIDED;

	if (!tracer->full_at && binding && binding->root) {
		struct expr_result result = deliver_test(sighting);

		if (result.holds) {
			deliver_match(tracer);
			send_whole(engine, sighting, tree);
			return;
		}
		deliver_rejection(engine, tracer, sighting->exit->cpu, result);
		fate = expr_is_undecided(result) ? TREE_LOST : TREE_REJECTED;
	}
	if (tree)
		tree_finish(engine, tree, tracer, fate);
}

static void leave(struct engine *engine, struct frame *frame, const struct call *exit,
		  const struct verdicts *verdicts)
{
	struct tracer *tracer = frame->tracer;
	struct sighting sighting = sighting_of(frame);
	bool is_root = sighting.binding && sighting.binding->root;

	sighting.exit = exit;
	sighting.exit_verdict = verdict_find(verdicts, tracer->info.id);
	tracer->info.counters.in_flight--;
	tracer->undecided -= is_undecided(frame);
	if (sighting.exit_verdict)
		deliver_notes(engine, tracer, exit, sighting.exit_verdict);
	if (frame->undecided)
		decide(engine, &sighting, frame->tree);
	else if (frame->held)
		send_whole(engine, &sighting, frame->tree);
	else if (frame->tree)
		tree_add_return(engine, frame->tree, frame->place, &sighting,
				is_root ? deliver_test(&sighting) : (struct expr_result){ 0 });
	else
		deliver_return(engine, &sighting);
}

/* Makes an entry into its return. */
static inline void complete(struct call *call, struct guest_clock *clock, unsigned int cpu,
			    const struct exo_record *record, uint64_t entered)
{
	uint32_t kind = exo_tag_kind(record->tag);

	call->ts = clock_time(clock, record->time);
	call->cpu = cpu;
	call->former_tid = former_tid(call, record->tid);
	call->tid = record->tid;
	call->returned = true;
	if (kind != EXO_KIND_RETURN) {
		call->renamed = memcmp(call->comm, record->comm, sizeof(call->comm)) != 0;
		copy_words(call->comm, record->comm, WORDS_IN(call->comm));
	}
	if (kind == EXO_KIND_WHOLE) {
		read_outcome(call, clock, record);
		discount_stops(call, clock, record);
		return;
	}
	call->ret = record->value;
	call->ret_high = kind == EXO_KIND_WIDE_RETURN ? record->words[0] : 0;
	call->duration = clock_duration(clock, entered, record->time);
}

static void take_return(struct engine *engine, unsigned int cpu, const struct exo_record *record,
			const struct verdicts *verdicts)
{
	struct guest *guest = &engine->guest;
	gva_t stack = stack_of(guest, cpu, record->sp);
	uint32_t slot = exo_tag_site(record->tag);

	for (struct frame *top; (top = frames_top(&engine->frames, stack));) {
		if (top->call.sp < record->sp) {
			abandon(engine, top, top->call.pid != record->pid && stack % 2 == 0);
			continue;
		}
		if (top->call.sp != record->sp || !top->wrapped || top->site->slot != slot)
			break;
		if (top->plain) {
			complete(&top->call, &guest->clock, cpu, record, top->counter);
			top->tracer->info.counters.in_flight--;
			list_plainly(engine, EVENT_RETURN, top->tracer, &top->call, false);
		} else if (!top->hides) {
			struct call exit = top->call;

			complete(&exit, &guest->clock, cpu, record, top->counter);
			if (verdicts)
				verdicts_give_copies(verdicts, &exit);
			leave(engine, top, &exit, verdicts);
		}
		frames_pop(&engine->frames, stack);
	}
}

/* The guest has kept this call to itself until its outcome passed a test. */
static void take_whole(struct engine *engine, const struct site *site, const struct call *exit,
		       uint64_t entered)
{
	struct call entry = *exit;

	entry.ts -= MIN(exit->duration, exit->ts);
	entry.returned = false;
	for_each_binding(binding, site) {
		const struct sighting sighting = { .tracer = binding->tracer,
						   .binding = binding,
						   .entry = &entry,
						   .exit = exit,
						   .depth = -1 };

		if (binding->tests_outcome && !binding->waits_at_entry &&
		    !tracer_grows_trees(binding->tracer) &&
		    (int64_t)(entered - binding->tracer->armed_at) >= 0)
			decide(engine, &sighting, NULL);
	}
}

bool calls_take(void *context, unsigned int cpu, const struct exo_record *record,
		const struct verdicts *verdicts)
{
	struct engine *engine = context;
	struct guest *guest = &engine->guest;
	uint32_t kind = exo_tag_kind(record->tag), words = exo_tag_words(record->tag);
	struct arrival arrival;

	if (kind == EXO_KIND_WRAP || kind > EXO_KIND_WIDE_RETURN || words > EXO_MAX_WORDS ||
	    exo_tag_site(record->tag) >= slots_count(&guest->slots))
		return false;
	guest->latest_counter = record->time;
	if (kind == EXO_KIND_CLOCK) {
		clock_sample(&guest->clock, record->time, record->value);
	} else if (kind == EXO_KIND_RETURN || kind == EXO_KIND_WIDE_RETURN ||
		   (kind == EXO_KIND_WHOLE && verdicts)) {
		take_return(engine, cpu, record, verdicts);
	} else if ((arrival.site = call_decode(guest, cpu, record, &arrival.call))) {
		overhead_charge_record(&guest->overhead, arrival.site, cpu);
		arrival.call.ts = clock_time(&guest->clock, record->time);
		arrival.engine = engine;
		arrival.verdicts = verdicts;
		arrival.stack = stack_of(guest, cpu, record->sp);
		arrival.counter = record->time;
		arrival.wrapped = kind == EXO_KIND_CALL && !(verdicts && verdicts->no_return);
		if (kind == EXO_KIND_WHOLE) {
			discount_stops(&arrival.call, &guest->clock, record);
			take_whole(engine, arrival.site, &arrival.call,
				   record->words[words + EXO_OUTCOME_ENTRY_TIME]);
		} else {
			take_entry(&arrival);
		}
	}
	return true;
}

struct forgetting {
	struct engine *engine;
	const struct tracer *tracer;
};

static bool is_forgotten(void *context, struct frame *frame)
{
	const struct forgetting *job = context;

	if (frame->tracer != job->tracer)
		return false;
	give_up(job->engine, frame, false);
	return true;
}

void calls_forget(struct engine *engine, const struct tracer *tracer)
{
	struct forgetting job = { engine, tracer };

	frames_remove_if(&engine->frames, is_forgotten, &job);
}
