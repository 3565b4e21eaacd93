#include "vmm/trace/tracer.h"

#include <string.h>

#include "proto/probe.h"
#include "vmm/trace/gaps.h"
#include "vmm/trace/tracer_check.h"

static int add_value(struct tracer *tracer, const char *flag, const char *text)
{
	struct expr *expr = expr_parse(text);

	if (!expr)
		return error_context("%s", flag);
	if (!vector_push(&tracer->values, expr))
		return 0;
	expr_free(expr);
	return -1;
}

static int add_key(struct tracer *tracer, const char *name)
{
	struct spec_list *keys = &tracer->info.keys;

	for (size_t i = 0; i < keys->count; i++)
		if (!strcmp(keys->items[i], name))
			return 0;
	keys->items[keys->count++] = (char *)name;
	return tracer->keyed_by_function ? 0 : add_value(tracer, "--by", name);
}

static int create_aggregate(struct tracer *tracer)
{
	const struct spec *spec = &tracer->info.spec;

	tracer->info.keys.items = (char **)allocate(spec->by.count + 1, sizeof(char *));
	if (!tracer->info.keys.items)
		return -1;
	tracer->keyed_by_function = spec->count && !spec->by.count && !spec->stack;
	for (size_t i = 0; i < spec->by.count; i++)
		if (add_key(tracer, spec->by.items[i]))
			return -1;
	if ((spec->stack && add_key(tracer, "stack")) ||
	    (tracer->keyed_by_function && add_key(tracer, "fn")) ||
	    (spec->hist && add_value(tracer, "--hist", spec->hist)))
		return -1;
	tracer->aggregate = aggregate_create(tracer->info.keys.count, spec->hist);
	return tracer->aggregate ? 0 : -1;
}

static int add_patterns(struct tracer *tracer, const struct spec_list *list, enum pattern_role role)
{
	for (size_t i = 0; i < list->count; i++)
		if (vector_push(&tracer->patterns,
				(struct tracer_pattern){ .text = list->items[i], .role = role }))
			return -1;
	return 0;
}

static int add_places_for_strings(struct tracer *tracer)
{
	const struct spec *spec = &tracer->info.spec;
	struct spec_problem problem;
	struct probe probe;
	bool needed = false;

	for (size_t i = 0; tracer->lists && spec->via != SPEC_VIA_RING && i < spec->functions.count;
	     i++)
		needed |= probe_parse(&probe, spec->functions.items[i], &problem) &&
			  probe.kind == PROBE_SYSCALL;
	for (size_t i = 0; needed && i < SYSCALL_MAX_ARGUMENTS; i++)
		if (vector_push(&tracer->values, NULL))
			return -1;
	return 0;
}

static int parse(struct tracer *tracer)
{
	const struct spec *spec = &tracer->info.spec;

	if (add_patterns(tracer, &spec->functions, PATTERN_ROOT) ||
	    add_patterns(tracer, &spec->graph, PATTERN_MEMBER) ||
	    add_patterns(tracer, &spec->exclude, PATTERN_EXCLUDED))
		return -1;
	if (spec->condition && !(tracer->condition = expr_parse(spec->condition)))
		return error_context("--if");
	if (spec->override && !(tracer->override = expr_parse(spec->override)))
		return error_context("--override");
	for (size_t i = 0; i < spec->show.count; i++)
		if (add_value(tracer, "--show", spec->show.items[i]))
			return -1;
	if (tracer->info.aggregates && create_aggregate(tracer))
		return -1;
	tracer->asked = tracer->values.count;
	if (tracer->asked > TRACER_MAX_ASKED)
		return error_of(ERROR_USAGE, "a tracer takes at most 64 expressions");
	if (add_places_for_strings(tracer))
		return -1;
	return spec->handler && !(tracer->handler = handler_open(spec->handler)) ? -1 : 0;
}

/* A handler, or the redirection of every call, takes the place of a list that was not asked for. */
static bool wants_list(const struct spec *spec)
{
	bool asked = spec->ret || spec->stack || spec->show.count || spec->graph.count;

	if (spec->count || spec->hist)
		return false;
	if (spec->handler)
		return asked;
	return asked || !spec->redirect || spec->condition || spec->limit || spec->via;
}

struct tracer *tracer_create(const struct spec *spec, bool allow_writes)
{
	if (tracer_check(spec, allow_writes))
		return NULL;

	struct tracer *tracer = allocate(1, sizeof(*tracer));

	if (!tracer || !spec_copy(&tracer->info.spec, spec)) {
		free(tracer);
		error_set("out of memory");
		return NULL;
	}
	tracer->may_write = allow_writes;
	tracer->info.aggregates = spec->count || spec->hist;
	tracer->info.returns = spec->ret || spec->graph.count;
	tracer->info.counters.complete = true;
	tracer->lists = wants_list(spec);
	tracer->acts = spec->override || (spec->redirect && (spec->condition || spec->limit)) ||
		       (spec->handler && spec->via != SPEC_VIA_RING);
	tracer->retries = retries_create();
	if (tracer->retries && !parse(tracer))
		return tracer;
	tracer_destroy(tracer);
	return NULL;
}

void tracer_set_observer(struct tracer *tracer, struct observer *observer)
{
	tracer->info.observer = observer;
	tracer->lists = false;
}

static void settle_time(uint64_t *total, uint64_t *since, uint64_t now)
{
	if (*since) {
		*total += now - *since;
		*since = now;
	}
}

void tracer_settle_counters(struct tracer *tracer)
{
	struct tracer_counters *counters = &tracer->info.counters;
	uint64_t answered = __atomic_exchange_n(&tracer->answered, 0, __ATOMIC_RELAXED);
	uint64_t now = now_ns();

	counters->hits += answered;
	counters->delivered += answered;
	settle_time(&counters->muted_ns, &tracer->muted_since, now);
	settle_time(&counters->absent_ns, &tracer->absent_since, now);
	counters->complete &= !gaps_exist(counters);
}

void tracer_retire(struct tracer *tracer)
{
	handler_close(tracer->handler);
	expr_free(tracer->condition);
	expr_free(tracer->override);
	for (size_t i = 0; i < tracer->values.count; i++)
		expr_free(tracer->values.items[i]);
	free((void *)tracer->values.items);
	aggregate_destroy(tracer->aggregate);
	free((void *)tracer->sites.items);
	free(tracer->pending.items);
	free(tracer->patterns.items);
	free(tracer->losses.items);
	retries_destroy(tracer->retries);
	*tracer = (struct tracer){ tracer->info, tracer->state, .refusal = tracer->refusal };
}

void tracer_destroy(struct tracer *tracer)
{
	tracer_retire(tracer);
	free((void *)tracer->info.keys.items);
	spec_free(&tracer->info.spec);
	error_discard(&tracer->refusal);
	free(tracer);
}
