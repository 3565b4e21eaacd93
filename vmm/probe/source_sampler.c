/* Samples of what each CPU is doing, by the guest's perf timers: see guest/common/sampler.c. */
#include "vmm/base/error.h"
#include "vmm/probe/registration.h"
#include "vmm/probe/runtime/kits.h"

#define PREFIX "profile:"

static struct site *find_named(const struct table *table, const struct pattern *pattern)
{
	for_each_site(site, &table->others[SOURCE_SAMPLER])
		if (pattern->probe.kind == PROBE_SAMPLER &&
		    !strcmp(site->own_name, pattern->probe.name))
			return site;
	return NULL;
}

static int load(struct table *table, const struct pattern *pattern)
{
	const struct function function = { pattern->probe.name, .source = SOURCE_SAMPLER,
					   .is_instant = true };

	if (pattern->probe.kind != PROBE_SAMPLER || find_named(table, pattern))
		return 0;

	struct site *site = table_add(table, PREFIX, &function);

	if (site)
		site->subject = pattern->probe.period;
	return site ? 0 : -1;
}

static size_t match(const struct table *table, const struct pattern *pattern, uint8_t *marks,
		    uint8_t bit)
{
	return source_mark(find_named(table, pattern), marks, bit);
}

static int describe(struct table *table, struct site *site)
{
	struct prototype *prototype = prototype_create(table->kernel, 1);
	struct parameter ip = { "ip", .word = EXO_SAMPLE_PC, .words = 1 };
	struct type type;

	if (!prototype)
		return -1;
	if (spelling_type(&table->spellings, "void *", &type))
		parameter_set_type(&ip, type);
	prototype_append(prototype, ip);
	prototype->words = EXO_SAMPLE_WORDS;
	site->function.prototype = prototype;
	return 0;
}

static int check(struct setup *setup, const struct site *site)
{
	return kits_check_sampler(&setup->runtime) ? error_context("cannot take samples") : 0;
}

static size_t count_running(const struct table *table)
{
	size_t count = 0;

	for_each_site(site, &table->others[SOURCE_SAMPLER])
		count += site->ops.is_probe;
	return count;
}

static int provide(struct setup *setup, struct site *site)
{
	const struct exo_ops journal = {
		.period = site->subject,
		.setter = runtime_code(&setup->runtime, EXO_CODE_SET_SAMPLER),
		.kind = EXO_SITE_SAMPLER,
	};

	if (site->registered)
		return 0;
	if (count_running(&setup->table) - site->ops.is_probe >= EXO_MAX_SAMPLERS)
		return error_of(ERROR_UNSUPPORTED,
				"at most %d different profile: rates can run at once",
				EXO_MAX_SAMPLERS);
	return kits_write_sampler(&setup->runtime) ?: registration_add(setup, site, &journal);
}

static bool owns(const struct runtime *runtime, const struct exo_ops *journal)
{
	return journal->kind == EXO_SITE_SAMPLER;
}

/* No task can be on its way through a timer that has been taken out, so the slot is free again. */
static struct site *find(struct table *table, const struct exo_ops *journal)
{
	return NULL;
}

const struct source source_sampler = {
	.load = load,
	.match = match,
	.describe = describe,
	.check = check,
	.provide = provide,
	.apply = registration_apply,
	.withdraw = registration_withdraw,
	.owns = owns,
	.find = find,
};
