#include "vmm/trace/bind.h"

#include <stdio.h>
#include <string.h>

#include "vmm/probe/pattern_hints.h"
#include "vmm/probe/plan.h"
#include "vmm/probe/source.h"
#include "vmm/trace/redirect.h"
#include "vmm/trace/words.h"

enum {
	MARK_ROOT = 1 << PATTERN_ROOT,
	MARK_MEMBER = 1 << PATTERN_MEMBER,
	MARK_EXCLUDED = 1 << PATTERN_EXCLUDED,
};

/* The first of the failures to bind one expression, and how often it did bind. */
struct attempts {
	size_t bound;
	size_t failed;
	struct saved_error first_error;
};

struct binder {
	struct tracer *tracer;
	enum bind_scope scope;
	struct table *table;
	const struct bindings *bindings;
	struct notices *notices;
	struct attempts roots;
	struct attempts shown[TRACER_MAX_ASKED];
};

static void note_attempt(struct attempts *attempts, bool bound)
{
	if (bound)
		attempts->bound++;
	else if (!attempts->failed++)
		attempts->first_error = error_save();
}

static int bind_override(const struct binder *binder, const struct site *site,
			 struct binding *binding)
{
	const struct parameter *result = &site->function.prototype->result;
	struct expr_program *program =
		expr_bind(binder->tracer->override, binder->table->kernel, NULL);
	struct expr_scratch scratch = { 0 };
	struct value value = { .kind = VALUE_ERROR };

	if (!program)
		return error_context("--override");
	if (expr_traits(program) & EXPR_IS_NUMBER)
		expr_evaluate(program, NULL, &scratch, &value);
	expr_program_free(program);
	if (value.kind == VALUE_ERROR)
		return error_of(ERROR_USAGE, "--override takes a number, such as -ENOMEM or 0");
	if (result->size && (result->kind == SCALAR_NONE || result->size > sizeof(uint64_t)))
		return error_of(ERROR_UNSUPPORTED,
				"--override: %s does not return a number or a pointer",
				site->function.name);
	binding->override = word_for(value.bits, result);
	return 0;
}

/* Returns their traits. One that cannot be bound stays a pointer. */
static unsigned int bind_strings(const struct binder *binder, const struct function *function,
				 struct binding *binding)
{
	const struct tracer *tracer = binder->tracer;
	unsigned int traits = 0;

	if (function->source != SOURCE_SYSCALL || tracer->values.count == tracer->asked)
		return 0;
	for (size_t i = 0; i < function->prototype->count; i++) {
		enum parameter_text kind = function->prototype->parameters[i].text;
		struct expr_program **program = &binding->values[tracer->asked + i];
		char text[32];

		snprintf(text, sizeof(text), kind == TEXT_VECTOR ? "argv($arg%zu)" : "str($arg%zu)",
			 i);

		struct expr *expr = kind ? expr_parse(text) : NULL;

		*program = expr ? expr_bind(expr, binder->table->kernel, function) : NULL;
		traits |= *program ? expr_traits(*program) : 0;
		expr_free(expr);
	}
	return traits;
}

/* Returns the traits of them all, or -1. */
static int bind_values(struct binder *binder, const struct site *site, struct binding *binding)
{
	const struct tracer *tracer = binder->tracer;
	const char *flag = tracer->aggregate ? "--by" : "--show";
	int traits = 0;

	if (!tracer->values.count)
		return 0;
	binding->values = (struct expr_program **)allocate(tracer->values.count, sizeof(void *));
	for (size_t i = 0; binding->values && i < tracer->asked; i++) {
		bool is_sample = tracer->info.spec.hist && i == tracer->asked - 1;
		struct expr_program *program =
			expr_bind(tracer->values.items[i], binder->table->kernel, &site->function);

		binding->values[i] = program;
		if (!program)
			error_context("%s", is_sample ? "--hist" : flag);
		if (!tracer->aggregate)
			note_attempt(&binder->shown[i], program);
		else if (!program)
			return -1;
		if (!program)
			continue;

		unsigned int own = expr_traits(program);

		if (is_sample && !(own & EXPR_IS_NUMBER))
			return error_of(ERROR_USAGE,
					"--hist takes a number of up to 64 bits, and '%s' is none",
					tracer->info.spec.hist);
		traits |= own;
		binding->waits_at_return |= own & EXPR_USES_OUTCOME && own & EXPR_USES_MEMORY;
	}
	return binding->values ? traits | (int)bind_strings(binder, &site->function, binding) : -1;
}

static int check_root(const struct tracer *tracer, const struct site *site,
		      const struct binding *binding)
{
	const struct spec *spec = &tracer->info.spec;
	bool changes = spec->override || spec->redirect;

	if (site->function.is_instant && (changes || binding->deferred))
		return error_of(ERROR_USAGE, "%s is %s, which has no outcome", site->function.name,
				function_noun(&site->function));
	if (changes && binding->tests_outcome)
		return error_of(ERROR_USAGE,
				"%s is decided before the call, so --if cannot use its outcome",
				spec->override ? "--override" : "--redirect");
	if (spec->via == SPEC_VIA_RING && binding->waits_at_entry)
		return error_of(ERROR_USAGE,
				"this tracer has to read the guest's memory or stack, or "
				"change the call, while it waits; leave out --via ring");
	return 0;
}

/* A list has the arguments and the result, and a struct in memory is there only for the call. */
static void wait_for_references(const struct prototype *prototype, struct binding *binding)
{
	const struct tracer *tracer = binding->tracer;

	if (!tracer->lists || tracer->info.spec.via == SPEC_VIA_RING)
		return;
	binding->waits_at_return |= binding->returns && prototype->result.copy;
	binding->waits_at_entry |= binding->waits_at_return || prototype->copies_arguments;
}

/* Types do not tell a user pointer from any other, so whatever reads memory may need this. */
static bool may_retry(const struct site *site, const struct binding *binding)
{
	const struct tracer *tracer = binding->tracer;
	bool reads = !tracer->acts && expr_reads_at_entry(binding->condition);

	for (size_t i = 0; i < tracer->values.count; i++)
		reads |= expr_reads_at_entry(binding->values[i]);
	return reads && !tracer->override && !site->function.is_instant;
}

static int bind_root(struct binder *binder, struct site *site, struct binding *binding)
{
	struct tracer *tracer = binder->tracer;
	const struct spec *spec = &tracer->info.spec;

	if (tracer->condition &&
	    !(binding->condition = expr_bind_condition(tracer->condition, binder->table->kernel,
						       &site->function)))
		return error_context("--if");

	unsigned int tested = binding->condition ? expr_traits(binding->condition) : 0;
	int read = bind_values(binder, site, binding);
	bool handles_returns = tracer->handler && handler_wants_returns(tracer->handler);

	if (tracer->redirect && site->function.source == SOURCE_SYSCALL)
		return error_of(ERROR_USAGE, "--redirect takes functions, and %s is a system call",
				site->function.name);
	if (read < 0 || (tracer->override && bind_override(binder, site, binding)) ||
	    (tracer->redirect && redirect_check(tracer, binder->table, binder->bindings, site)))
		return -1;
	binding->tests_outcome = tested & EXPR_USES_OUTCOME;
	binding->deferred =
		binding->tests_outcome || (tracer->aggregate && read & EXPR_USES_OUTCOME);
	binding->returns = !site->function.is_instant &&
			   (binding->deferred || read & EXPR_USES_OUTCOME || handles_returns ||
			    (tracer->lists && (spec->ret || spec->graph.count)));
	binding->waits_at_return |= (binding->tests_outcome && tested & EXPR_USES_MEMORY) ||
				    (handles_returns && tracer->acts && binding->returns);
	binding->takes_stack = spec->stack || read & EXPR_IS_STACK ||
			       (tracer->lists && site->function.source == SOURCE_WATCH);
	binding->waits_at_entry = binding->waits_at_return || tracer->acts ||
				  (tested | read) & EXPR_USES_MEMORY ||
				  (binding->takes_stack && !function_has_stack(&site->function));
	wait_for_references(site->function.prototype, binding);
	binding->may_retry = may_retry(site, binding);
	binding->only_reads = !tracer->acts && !binding->waits_at_return &&
			      !(tracer->lists && site->function.prototype->copies_arguments);

	bool every_call =
		!tracer->condition && !spec->limit && !tracer->handler && !binding->waits_at_entry;

	binding->plain = every_call && tracer->lists && !tracer->asked && !binding->takes_stack &&
			 !tracer_grows_trees(tracer);
	/* What a trap misses is not known by CPU. */
	binding->counted = every_call && tracer->aggregate && !spec->hist && !spec->via &&
			   !(read & EXPR_USES_CALL) &&
			   (tracer->keyed_by_function || !function_is_trap(&site->function));
	binding->only_handled = tracer->handler && tracer->acts && !tracer->condition &&
				!spec->limit && !tracer->lists && !tracer->aggregate &&
				!binding->returns && !spec->override && !spec->redirect;
	binding->silent = every_call && !tracer->lists && !tracer->aggregate;
	return check_root(tracer, site, binding);
}

static int bind_observer(struct binder *binder, struct site *site)
{
	struct tracer *tracer = binder->tracer;
	const struct observer *observer = tracer->info.observer;
	const struct binding binding = {
		.tracer = tracer, .root = true, .silent = true, .returns = observer->of_returns
	};

	if (observer->only && observer->only != site->function.address)
		return 0;
	if (sources_describe(binder->table, site))
		return -1;

	bool fits = !observer->of_returns || plan_can_wrap(site);

	if (!fits)
		error_of(ERROR_UNSUPPORTED, "the returns of %s cannot be traced safely",
			 site->function.name);
	note_attempt(&binder->roots, fits);
	return fits ? vector_push(&tracer->pending, (struct pending_binding){ site, binding }) : 0;
}

/* A function that an expression does not fit is left out, as long as some other is left. */
static int bind_site(struct binder *binder, struct site *site, uint8_t marks)
{
	struct tracer *tracer = binder->tracer;
	const struct binding member = {
		.tracer = tracer,
		.member = marks & MARK_MEMBER,
		.returns = marks & MARK_MEMBER && !site->function.is_instant,
	};
	struct binding binding = member;

	if (tracer->info.observer)
		return bind_observer(binder, site);
	if (sources_describe(binder->table, site))
		return -1;
	if (marks & MARK_ROOT) {
		binding.root = !bind_root(binder, site, &binding);
		note_attempt(&binder->roots, binding.root);
		if (!binding.root) {
			binding_free(&binding);
			binding = member;
		}
	}
	if (!binding.root && !binding.member)
		return 0;
	tracer->info.returns |= binding.returns;
	if (!vector_push(&tracer->pending, (struct pending_binding){ site, binding }))
		return 0;
	binding_free(&binding);
	return -1;
}

static int mark_pattern(const struct binder *binder, struct tracer_pattern *pattern, uint8_t *marks,
			bool *awaits)
{
	const char *text = pattern->text;
	bool matches = sources_match(binder->table, text, marks, 1 << pattern->role);

	if (matches && pattern->state == PATTERN_UNMATCHED)
		pattern->state = PATTERN_MATCHED;
	if (binder->scope == BIND_FRESH_SITES || pattern->role == PATTERN_EXCLUDED)
		return 0;
	if (matches) {
		const char *taken_for = pattern_ambiguity(binder->table, text);

		if (taken_for)
			notices_add(binder->notices, "ambiguous", "'%s' is taken for %s", text,
				    taken_for);
	} else if (pattern_awaits_module(binder->table, text)) {
		*awaits |= pattern->role == PATTERN_ROOT;
		notices_add(binder->notices, "waiting",
			    "'%s' will be traced when its module is loaded", text);
	} else if (pattern->role == PATTERN_ROOT && binder->scope == BIND_NEW_TRACER) {
		return pattern_fail(binder->table, text);
	} else {
		notices_add(binder->notices, "waiting", "'%s' matches no function so far", text);
	}
	return 0;
}

/* They are never listed. Without them, what they call would pass for the interrupted task's. */
static void mark_interrupt_edges(const struct table *table, uint8_t *marks)
{
	for_each_site(site, &table->functions)
		if (site->interrupt_edge)
			marks[site->function.index] |= MARK_MEMBER;
}

static int tell_expressions(const struct binder *binder, const uint8_t *marks)
{
	const struct tracer *tracer = binder->tracer;

	if (tracer->info.observer)
		return 0;
	for_each_site(site, &binder->table->all) {
		if ((marks[site->function.index] & (MARK_ROOT | MARK_EXCLUDED)) != MARK_ROOT ||
		    !function_has_fields(&site->function))
			continue;
		if (sources_describe(binder->table, site))
			return -1;
		if (tracer->condition)
			expr_expect(tracer->condition, &site->function);
		for (size_t i = 0; i < tracer->asked; i++)
			expr_expect(tracer->values.items[i], &site->function);
	}
	return 0;
}

static int check_outcome(const struct binder *binder, bool awaits)
{
	struct tracer *tracer = binder->tracer;
	const struct attempts *roots = &binder->roots;
	bool changes = tracer->override || tracer->redirect;

	if (binder->scope == BIND_NEW_TRACER) {
		if (roots->failed && (!roots->bound || changes))
			return error_restore(&roots->first_error);
		if (!roots->bound && tracer->info.observer)
			return error_of(ERROR_NOT_FOUND, "'%s' cannot be traced in this kernel",
					tracer->patterns.items->text);
		if (!roots->bound && !awaits)
			return error_of(ERROR_NOT_FOUND, "--exclude leaves no function to trace");
		for (size_t i = 0; i < tracer->asked && !awaits; i++)
			if (binder->shown[i].failed && !binder->shown[i].bound)
				return error_restore(&binder->shown[i].first_error);
	}
	/* It is too late to refuse what would have been refused at the start. */
	if (changes || (!roots->bound && !tracer->sites.count))
		tracer->info.counters.unfit += roots->failed;
	if (roots->failed)
		notices_add(binder->notices, "unfit",
			    "tracer %u leaves out %zu of %zu functions, such as this one: %s",
			    tracer->info.id, roots->failed, roots->failed + roots->bound,
			    roots->first_error.text);
	return 0;
}

static int bind_all(struct binder *binder)
{
	struct tracer *tracer = binder->tracer;
	bool awaits = false;

	for (size_t i = 0; i < tracer->patterns.count; i++)
		if (sources_load(binder->table, tracer->patterns.items[i].text))
			return -1;

	AUTO_FREE uint8_t *marks = allocate(binder->table->all.count + 1, 1);

	if (!marks)
		return -1;
	for (size_t i = 0; i < tracer->patterns.count; i++)
		if (mark_pattern(binder, &tracer->patterns.items[i], marks, &awaits))
			return -1;
	if (tracer_grows_trees(tracer))
		mark_interrupt_edges(binder->table, marks);
	if (tell_expressions(binder, marks))
		return -1;
	for (size_t i = 0; i < binder->table->all.count; i++) {
		if (!marks[i] || marks[i] & MARK_EXCLUDED)
			continue;

		struct site *site = binder->table->all.items[i];

		if (site->fresh == (binder->scope == BIND_FRESH_SITES) &&
		    bind_site(binder, site, marks[i]))
			return -1;
	}
	return check_outcome(binder, awaits);
}

int tracer_bind(struct tracer *tracer, enum bind_scope scope, struct table *table,
		struct bindings *bindings, struct notices *notices)
{
	struct binder binder = { tracer, scope, table, bindings, .notices = notices };
	int result = tracer->info.spec.redirect ? redirect_resolve(tracer, table) : 0;

	result = result ?: bind_all(&binder) ?: bindings_reserve(bindings, tracer);
	error_discard(&binder.roots.first_error);
	for (size_t i = 0; i < ARRAY_SIZE(binder.shown); i++)
		error_discard(&binder.shown[i].first_error);
	while (result && tracer->pending.count)
		binding_free(&tracer->pending.items[--tracer->pending.count].binding);
	return result;
}
