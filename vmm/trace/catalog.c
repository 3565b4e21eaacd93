#include "vmm/trace/catalog.h"

#include "vmm/probe/plan.h"
#include "vmm/probe/source.h"
#include "vmm/trace/tracer.h"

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
	for_each_site(site, &table->all) {
		if (!marks[site->function.index])
			continue;
		if (table_need_prototype(table, site))
			return -1;
		sink->take(sink->context, &site->function);
	}
	return 0;
}

static const char *path_name(const struct setup *setup, const struct site *site)
{
	static const char *const names[PATH_TOTAL] = { "muted",	    "count",  "ring",
						       "hypercall", "direct", "redirect" };

	if (site->state == SITE_YIELDED || site->state == SITE_ASIDE)
		return "yielded";
	if (site->state == SITE_ON)
		return names[site->path];
	/* At the gate it is off only because nothing runs. */
	return names[runtime_at_gate(&setup->runtime) ? plan_path(&site->needs) : PATH_NONE];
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
