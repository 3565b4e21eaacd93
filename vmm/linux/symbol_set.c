#include "vmm/linux/symbol_set.h"

void symbol_set_free(struct symbol_set *set)
{
	symbol_table_free(&set->core);
	symbol_table_free(&set->unlisted);
	name_pool_free(&set->names);
}

gva_t symbol_set_core(const struct symbol_set *set, const char *name)
{
	const struct symbol_entry *entry = symbol_table_find(&set->core, name);

	if (!entry)
		entry = symbol_table_find(&set->unlisted, name);
	return entry ? entry->address : 0;
}

int symbol_set_add_unlisted(struct symbol_set *set, const char *name, gva_t address)
{
	const char *kept = name_pool_intern(&set->names, name);

	return kept ? vector_push(&set->unlisted.list,
				  (struct symbol_entry){ address, kept, 'D' }) :
		      -1;
}

const struct module_region *symbol_set_region(const struct symbol_set *set, gva_t address)
{
	const struct module_region *regions = set->regions;

	for (size_t low = 0, high = set->region_count; low < high;) {
		size_t middle = low + (high - low) / 2;

		if (range_has(regions[middle].range, address))
			return &regions[middle];
		if (regions[middle].range.start < address)
			low = middle + 1;
		else
			high = middle;
	}
	return NULL;
}
