#include "vmm/trace/deliver.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct gathered {
	struct value values[TRACER_MAX_VALUES];
	uint64_t mask;
};

void deliver_event(struct delivery *delivery, struct event *event)
{
	if (event->tracer && event->tracer->observer)
		return;
	event->kernel = delivery->kernel;
	delivery->sink.send(delivery->sink.context, event);
}

void deliver_notice(struct delivery *delivery, const struct tracer *tracer, const char *kind,
		    const char *format, ...)
{
	char message[1024];
	struct event event = { .type = EVENT_NOTICE,
			       .ts = delivery->clock->last,
			       .tracer = tracer ? &tracer->info : NULL,
			       .depth = -1,
			       .kind = kind,
			       .message = message };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	deliver_event(delivery, &event);
}

static void count_delivered(struct tracer *tracer, uint64_t calls)
{
	tracer->info.counters.hits += calls;
	tracer->info.counters.delivered += calls;
}

static bool was_retried(const struct sighting *sighting)
{
	return sighting->exit_verdict && sighting->exit_verdict->is_retry;
}

struct expr_result deliver_test(const struct sighting *sighting)
{
	const struct binding *binding = sighting->binding;
	const struct verdict *verdict =
		binding->tests_outcome ? sighting->exit_verdict : sighting->entry_verdict;

	if (verdict && verdict->condition.failure == FAILURE_ABSENT && was_retried(sighting))
		return sighting->exit_verdict->condition;
	if (verdict)
		return verdict->condition;
	if (!binding->condition)
		return (struct expr_result){ .holds = true };
	if (expr_traits(binding->condition) & EXPR_USES_MEMORY)
		return (struct expr_result){ false, FAILURE_FINAL, CAUSE_NOT_RECORDED };
	return expr_decide(binding->condition,
			   binding->tests_outcome ? sighting->exit : sighting->entry, NULL);
}

void deliver_match(struct tracer *tracer)
{
	if (++tracer->matches == tracer->info.spec.limit)
		tracer->full_at = now_ns();
}

static bool gather_one(const struct sighting *sighting, size_t index, struct expr_scratch *scratch,
		       struct value *out)
{
	if (!sighting->binding)
		return verdict_value(sighting->entry_verdict, index, out);

	const struct expr_program *program = sighting->binding->values[index];

	if (!program) {
		value_set_error(out, "not in this function");
		return true;
	}

	unsigned int traits = expr_traits(program);
	bool late = traits & EXPR_USES_OUTCOME;
	const struct call *call = late ? sighting->exit : sighting->entry;
	const struct verdict *verdict = late ? sighting->exit_verdict : sighting->entry_verdict;
	struct value retried;

	if (!call)
		return false;
	if (traits & EXPR_IS_STACK && function_has_stack(call->function))
		*out = (struct value){ VALUE_STACK, .size = call->payload->size,
				       .bytes = call->payload->bytes };
	else if (!(traits & (EXPR_USES_MEMORY | EXPR_IS_STACK)))
		expr_evaluate(program, call, scratch, out);
	else if (!verdict_value(verdict, index, out))
		value_set_error(out, "not read");
	if (value_failed_as(out, FAILURE_ABSENT) && was_retried(sighting) &&
	    verdict_value(sighting->exit_verdict, index, &retried))
		*out = retried;
	return true;
}

static void gather(struct delivery *delivery, const struct sighting *sighting, struct gathered *out)
{
	struct expr_scratch scratch = { delivery->scratch, DELIVER_SCRATCH_SIZE, 0 };

	out->mask = 0;
	for (size_t i = 0; i < sighting->tracer->asked; i++) {
		if (!gather_one(sighting, i, &scratch, &out->values[i]))
			value_set_error(&out->values[i], "not read");
		else if (i < 64)
			out->mask |= 1ULL << i;
	}
}

void deliver_counted(struct delivery *delivery, const struct sighting *sighting, uint64_t calls)
{
	struct tracer *tracer = sighting->tracer;
	const char *name = sighting->entry->function->name;
	struct gathered keys;

	if (tracer->keyed_by_function)
		keys.values[0] =
			(struct value){ VALUE_STRING, .bytes = name, .size = strlen(name) };
	else
		gather(delivery, sighting, &keys);
	if (calls)
		aggregate_add(tracer->aggregate, delivery->kernel, keys.values, NULL, calls);
	count_delivered(tracer, calls);
}

/* An error's text does not last, and may end in an address. */
static const char *cause_of(const struct value *error)
{
	return value_failed_as(error, FAILURE_ABSENT) ? EXPR_CAUSE_ABSENT : "unreadable sample";
}

static void add_sample(struct delivery *delivery, const struct sighting *sighting)
{
	struct tracer *tracer = sighting->tracer;
	struct gathered gathered;

	if (!tracer->info.spec.hist) {
		deliver_counted(delivery, sighting, 1);
		return;
	}
	gather(delivery, sighting, &gathered);

	const struct value *sample = &gathered.values[tracer->asked - 1];

	if (sample->kind == VALUE_ERROR) {
		deliver_rejection(delivery, tracer, sighting->entry->cpu,
				  (struct expr_result){ false, sample->bits, cause_of(sample) });
		return;
	}
	aggregate_add(tracer->aggregate, delivery->kernel, gathered.values, sample, 1);
	count_delivered(tracer, 1);
}

static void send_notes(struct delivery *delivery, struct tracer *tracer, const struct call *call,
		       const char *notes, size_t size)
{
	for (const char *at = notes; at < notes + size;) {
		struct event event = { .type = EVENT_CUSTOM,
				       .ts = call->ts,
				       .tracer = &tracer->info,
				       .call = call,
				       .depth = -1,
				       .kind = at,
				       .message = at + strlen(at) + 1 };

		deliver_event(delivery, &event);
		at = event.message + strlen(event.message) + 1;
	}
}

void deliver_notes(struct delivery *delivery, struct tracer *tracer, const struct call *call,
		   const struct verdict *verdict)
{
	if (verdict->notes_size)
		send_notes(delivery, tracer, call, verdict_part(verdict, verdict->notes_at),
			   verdict->notes_size);
}

static void run_late_handler(struct delivery *delivery, const struct sighting *sighting,
			     const struct call *call)
{
	struct tracer *tracer = sighting->tracer;

	if (tracer->acts || !sighting->binding || !sighting->binding->root ||
	    (sighting->binding->tests_outcome && !call->returned))
		return;
	delivery->notes.size = 0;
	handler_run(tracer->handler, call, NULL, &delivery->notes);
	if (delivery->notes.size && !delivery->notes.failed)
		send_notes(delivery, tracer, call, delivery->notes.data, delivery->notes.size);
}

/* A NULL stays one: many calls take it in place of a string. */
static const struct payload *gather_strings(struct delivery *delivery,
					    const struct sighting *sighting)
{
	const struct tracer *tracer = sighting->tracer;
	const struct prototype *prototype = sighting->entry->function->prototype;
	struct buffer *out = &delivery->strings;
	struct value value;

	out->size = 0;
	for (size_t i = 0; i < prototype->count && tracer->asked + i < tracer->values.count; i++) {
		const struct parameter *parameter = &prototype->parameters[i];

		if (parameter->text && sighting->entry->words[parameter->word] &&
		    verdict_value(sighting->entry_verdict, tracer->asked + i, &value) &&
		    gather_one(sighting, tracer->asked + i, NULL, &value))
			value_pack_text(out, parameter, &value);
	}
	return out->size && !out->failed ? (const struct payload *)out->data : NULL;
}

static void list(struct delivery *delivery, const struct sighting *sighting, bool at_return)
{
	const struct tracer *tracer = sighting->tracer;
	const struct verdict *verdict = sighting->entry_verdict;
	const struct call *call = at_return ? sighting->exit : sighting->entry;
	struct gathered gathered;
	struct call with_strings;
	struct event event = {
		.type = at_return ? EVENT_RETURN : EVENT_ENTRY,
		.ts = call->ts,
		.tracer = &tracer->info,
		.call = call,
		.depth = sighting->depth,
		.no_return = sighting->no_return,
	};

	if (verdict && call->function->source == SOURCE_SYSCALL) {
		with_strings = *call;
		with_strings.payload = gather_strings(delivery, sighting);
		event.call = &with_strings;
	}
	if (tracer->asked &&
	    (sighting->binding ? !!sighting->binding->values : verdict && verdict->awaits_retry)) {
		struct sighting so_far = *sighting;

		so_far.exit = at_return ? call : NULL;
		gather(delivery, &so_far, &gathered);
		event.shown = gathered.values;
		event.shown_mask = gathered.mask;
	}
	if ((tracer->info.spec.stack || call->function->source == SOURCE_WATCH) &&
	    function_has_stack(call->function)) {
		event.stack = (const struct stack_frame *)call->payload->bytes;
		event.stack_depth = call->payload->size / sizeof(*event.stack);
	} else if (verdict && tracer->info.spec.stack && !at_return) {
		event.stack = verdict_part(verdict, verdict->stack_at);
		event.stack_depth = verdict->stack_depth;
	}
	deliver_event(delivery, &event);
}

void deliver_entry(struct delivery *delivery, const struct sighting *sighting)
{
	struct tracer *tracer = sighting->tracer;

	if (tracer->aggregate)
		add_sample(delivery, sighting);
	else
		count_delivered(tracer, 1);
	if (sighting->no_return && !sighting->entry->function->is_instant)
		tracer->info.counters.missed_returns++;
	if (tracer->lists)
		list(delivery, sighting, false);
	if (tracer->handler)
		run_late_handler(delivery, sighting, sighting->entry);
}

void deliver_return(struct delivery *delivery, const struct sighting *sighting)
{
	if (sighting->tracer->lists)
		list(delivery, sighting, true);
	if (sighting->tracer->handler)
		run_late_handler(delivery, sighting, sighting->exit);
}

static void send_loss(struct delivery *delivery, const struct tracer *tracer,
		      struct lost_calls loss)
{
	struct event event = { .type = EVENT_LOST,
			       .ts = delivery->clock->last,
			       .tracer = &tracer->info,
			       .depth = -1,
			       .cpu = loss.cpu,
			       .count = loss.calls,
			       .kind = loss.cause };

	deliver_event(delivery, &event);
}

static bool put_off(struct tracer *tracer, struct lost_calls loss)
{
	for (size_t i = 0; i < tracer->losses.count; i++) {
		struct lost_calls *earlier = &tracer->losses.items[i];

		if (earlier->cpu == loss.cpu && !strcmp(earlier->cause, loss.cause)) {
			earlier->calls += loss.calls;
			return true;
		}
	}
	return !vector_push(&tracer->losses, loss);
}

void deliver_loss(struct delivery *delivery, struct tracer *tracer, struct lost_calls loss)
{
	tracer->info.counters.hits += loss.calls;
	tracer->info.counters.lost += loss.calls;
	if (loss.calls && (tracer->lists || !put_off(tracer, loss)))
		send_loss(delivery, tracer, loss);
}

void deliver_lost(struct delivery *delivery, struct tracer *tracer, unsigned int cpu,
		  uint64_t calls)
{
	deliver_loss(delivery, tracer, (struct lost_calls){ CAUSE_NOT_RECORDED, cpu, calls });
	for (size_t i = 0; i < tracer->losses.count; i++)
		send_loss(delivery, tracer, tracer->losses.items[i]);
	tracer->losses.count = 0;
}

void deliver_rejection(struct delivery *delivery, struct tracer *tracer, unsigned int cpu,
		       struct expr_result result)
{
	if (!expr_is_undecided(result)) {
		tracer->info.counters.hits++;
		tracer->info.counters.filtered++;
		return;
	}
	if (!tracer->warned)
		deliver_notice(delivery, NULL, "unreadable",
			       "tracer %u: an expression has failed (%s); such calls count as lost",
			       tracer->info.id, result.cause);
	tracer->warned = true;
	deliver_loss(delivery, tracer, (struct lost_calls){ result.cause, cpu, 1 });
}
