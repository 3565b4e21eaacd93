#include "vmm/probe/source.h"

const struct source *const sources[SOURCE_COUNT] = {
	[SOURCE_FUNCTION] = &source_function,	  [SOURCE_EVENT] = &source_event,
	[SOURCE_TRACEPOINT] = &source_tracepoint, [SOURCE_SYSCALL] = &source_syscall,
	[SOURCE_SAMPLER] = &source_sampler,	  [SOURCE_INSTRUCTION] = &source_instruction,
	[SOURCE_WATCH] = &source_watch,
};

const struct source *source_of_journal(const struct runtime *runtime, const struct exo_ops *journal)
{
	for (size_t i = 0; i < SOURCE_COUNT; i++)
		if (sources[i]->owns(runtime, journal))
			return sources[i];
	return NULL;
}

int sources_load(struct table *table, const char *text)
{
	struct pattern pattern = pattern_parse(text);

	for (size_t i = 0; i < SOURCE_COUNT; i++)
		if (sources[i]->load && sources[i]->load(table, &pattern))
			return -1;
	return 0;
}

int sources_refresh(struct table *table, bool watched)
{
	for (size_t i = 0; i < SOURCE_COUNT; i++)
		if (sources[i]->refresh && sources[i]->refresh(table, watched))
			return -1;
	return 0;
}

int sources_explain(const struct table *table, const struct pattern *pattern)
{
	for (size_t i = 0; i < SOURCE_COUNT; i++)
		if (sources[i]->explain && sources[i]->explain(table, pattern))
			return -1;
	return 0;
}

int sources_describe(struct table *table, struct site *site)
{
	return site->function.prototype ? 0 : sources[site->function.source]->describe(table, site);
}

int sources_check(struct setup *setup, const struct site *site)
{
	const struct source *source = sources[site->function.source];

	return source->check ? source->check(setup, site) : 0;
}

size_t sources_match(const struct table *table, const char *text, uint8_t *marks, uint8_t bit)
{
	struct pattern pattern = pattern_parse(text);
	size_t count = 0;

	for (size_t i = 0; !count && i < SOURCE_COUNT; i++)
		count = sources[i]->match(table, &pattern, marks, bit);
	return count;
}
