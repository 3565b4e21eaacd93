#include "vmm/trace/catalog.h"

#include "vmm/probe/plan.h"
#include "vmm/probe/source.h"
#include "vmm/trace/tracer.h"

/* A system call has a site for each ABI, of which the usual one comes first. */
static int is_repeated(struct map *listed, const struct function *function)
{
	size_t before = listed->entries.count;

	if (function->source != SOURCE_SYSCALL)
		return 0;
	return map_get(listed, function->name, strlen(function->name)) ?
		       listed->entries.count == before :
		       -1;
}

int catalog_functions(struct table *table, const struct spec_list *patterns,
		      const struct function_sink *sink, const char **unmatched)
{
	for (size_t i = 0; i < patterns->count; i++)
		if (sources_load(table, patterns->items[i]))
			return -1;

	AUTO_FREE uint8_t *marks = allocate(table->all.count + 1, 1);

	if (!marks)
		return -1;
	for (size_t i = 0; i < patterns->count; i++)
		if (!sources_match(table, patterns->items[i], marks, 1) && !*unmatched)
			*unmatched = patterns->items[i];

	struct map listed = { 0 };
	int result = 0;

	for (size_t i = 0; result >= 0 && i < table->all.count; i++) {
		struct site *site = table->all.items[i];

		if (!marks[i])
			continue;
		result = is_repeated(&listed, &site->function) ?: sources_describe(table, site);
		if (!result)
			sink->take(sink->context, &site->function);
	}
	map_free(&listed);
	return MIN(result, 0);
}

static const char *path_name(const struct setup *setup, const struct site *site)
{
	static const char *const names[PATH_TOTAL] = { "muted",	    "count",  "ring",	 "ring",
						       "hypercall", "direct", "redirect" };

	if (site->state == SITE_YIELDED || site->state == SITE_ASIDE)
		return "yielded";
	if (site->state == SITE_ON)
		return names[site->path];
	/* At the gate it is off only because nothing runs. */
	return names[runtime_at_gate(&setup->runtime) ? plan_path(setup, site, &site->needs) :
							PATH_NONE];
}

void catalog_callsites(const struct setup *setup, const struct bindings *bindings,
		       void (*each)(void *context, const struct callsite_info *site), void *context)
{
	VECTOR(unsigned int) ids = { 0 };

	for_each_site(site, &setup->table.all) {
		const struct binding_list *list = bindings_at(bindings, site);

		if (!site->present || !list->count || vector_reserve(&ids, list->count))
			continue;
		for (size_t i = 0; i < list->count; i++)
			ids.items[i] = list->items[i].tracer->info.id;
		each(context, &(struct callsite_info){ &site->function, ids.items, list->count,
						       path_name(setup, site), site->shared });
	}
	free(ids.items);
}
