#include "vmm/probe/module_sites.h"

#include "vmm/base/error.h"

struct identity_key {
	uint64_t source;
	const void *module, *name, *shape, *types;
};

static struct site *come_back(struct site *site, const struct function *function)
{
	free((void *)function->prototype);
	if (!site->present || site->function.address != function->address) {
		site->function.address = function->address;
		site->present = site->fresh = true;
		site->registered = false;
	}
	site->unseen = false;
	return site;
}

struct site *module_sites_offer(struct table *table, const char *prefix,
				const struct function *function, const void *shape)
{
	const struct identity_key key = { function->source, function->module, function->name, shape,
					  types_of(table->kernel, function->module) };

	table->identities.value_size = sizeof(struct site *);

	struct site **known = map_get(&table->identities, &key, sizeof(key));

	if (known && *known)
		return come_back(*known, function);
	if (!known || !(*known = table_add(table, prefix, function))) {
		free((void *)function->prototype);
		return NULL;
	}
	(*known)->fresh = table->loaded[function->source];
	return *known;
}

static bool is_followed(const struct module_list *followed, const struct module *module)
{
	for (size_t i = 0; i < followed->count; i++)
		if (followed->items[i].name == module->name &&
		    followed->items[i].address == module->address &&
		    followed->items[i].text == module->text)
			return true;
	return false;
}

static void keep_sites_of(struct site_list *sites, const struct module *module)
{
	for_each_site(site, sites)
		site->unseen &= site->function.module != module->name;
}

/* A module that cannot be read is on its way out. */
static int follow(struct table *table, enum source_kind source, site_lister list, bool watched)
{
	struct site_list *sites = &table->others[source];
	struct module_list followed = { 0 };
	size_t count;
	const struct module *modules = modules_get(table->kernel, &count);

	if (vector_reserve(&followed, count))
		return -1;
	for_each_site(site, sites)
		site->unseen = site->present && site->function.module;
	for (size_t i = 0; i < count; i++) {
		const struct module *module = &modules[i];

		if (watched && module->state != MODULE_COMING &&
		    is_followed(&table->followed[source], module))
			keep_sites_of(sites, module);
		else if (list(table, module))
			continue;
		followed.items[followed.count++] = *module;
	}
	for_each_site(site, sites) {
		site->present &= !site->unseen;
		if (site->unseen && site->slot)
			table_mark(table, site);
	}
	free(table->followed[source].items);
	table->followed[source] = followed;
	return 0;
}

int module_sites_load(struct table *table, enum source_kind source, site_lister list)
{
	if (table->loaded[source])
		return 0;
	if (list(table, NULL) || follow(table, source, list, false))
		return -1;
	table->loaded[source] = true;
	return 0;
}

int module_sites_refresh(struct table *table, enum source_kind source, site_lister list,
			 bool watched)
{
	return table->loaded[source] ? follow(table, source, list, watched) : 0;
}
