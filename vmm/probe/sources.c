#include "vmm/probe/source.h"

const struct source *const sources[SOURCE_COUNT] = {
	[SOURCE_FUNCTION] = &source_function,
	[SOURCE_TRACEPOINT] = &source_tracepoint,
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

size_t sources_match(const struct table *table, const char *text, uint8_t *marks, uint8_t bit)
{
	struct pattern pattern = pattern_parse(text);
	size_t count = 0;

	for (size_t i = 0; !count && i < SOURCE_COUNT; i++)
		count = sources[i]->match(table, &pattern, marks, bit);
	return count;
}
