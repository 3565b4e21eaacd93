#include "vmm/linux/internal.h"

/* The symbols that can hold an address, and where the last of them ends. */
struct scope {
	const struct symbol_table *table;
	const char *module;
	struct range range;
};

int symbol_table_index(struct symbol_table *table)
{
	name_index_free(&table->index);
	if (name_index_init(&table->index, table->list.count))
		return -1;
	for (size_t i = table->list.count; i--;)
		name_index_add(&table->index, table->list.items[i].name, i);
	return 0;
}

void symbol_table_free(struct symbol_table *table)
{
	free(table->list.items);
	free(table->names);
	name_index_free(&table->index);
	*table = (struct symbol_table){ 0 };
}

/* Counts `*skip` down over the symbols of that name, and returns the one that it ends at. */
static const struct symbol_entry *table_find_nth(const struct symbol_table *table, const char *name,
						 size_t *skip)
{
	name_index_for_each(item, &table->index, name)
	{
		if (!strcmp(table->list.items[item].name, name) && !(*skip)--)
			return &table->list.items[item];
	}
	return NULL;
}

const struct symbol_entry *symbol_table_find(const struct symbol_table *table, const char *name)
{
	return table_find_nth(table, name, &(size_t){ 0 });
}

/* How many symbols lie at or below `address`. */
static size_t table_rank(const struct symbol_table *table, gva_t address)
{
	size_t low = 0;

	for (size_t high = table->list.count; low < high;) {
		size_t middle = low + (high - low) / 2;

		if (table->list.items[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

gva_t core_symbol(const struct kernel *kernel, const char *name)
{
	const struct symbol_entry *entry = symbol_table_find(&kernel->symbols, name);

	if (!entry)
		entry = symbol_table_find(&kernel->unlisted, name);
	return entry ? entry->address : 0;
}

int symbol_add_unlisted(struct kernel *kernel, const char *name, gva_t address)
{
	const char *kept = name_pool_intern(&kernel->names, name);

	return kept ? vector_push(&kernel->unlisted.list,
				  (struct symbol_entry){ address, kept, 'D' }) :
		      -1;
}

const struct module_region *module_region_at(const struct kernel *kernel, gva_t address)
{
	const struct module_region *regions = kernel->modules.regions.items;

	for (size_t low = 0, high = kernel->modules.regions.count; low < high;) {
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

static bool scope_at(const struct kernel *kernel, gva_t address, struct scope *out)
{
	*out = (struct scope){ .table = &kernel->symbols, .range = kernel->image };
	if (!kernel->lists_data)
		out->range = range_has(kernel->text, address) ? kernel->text : kernel->init_text;
	if (range_has(out->range, address))
		return true;

	const struct module_region *region = module_region_at(kernel, address);

	if (!region)
		return false;
	out->table = &kernel->modules.details.items[region->module].symbols;
	out->module = kernel->modules.list.items[region->module].name;
	out->range = region->range;
	return true;
}

static void describe(const struct kernel *kernel, const struct symbol_table *table,
		     const char *module, const struct symbol_entry *entry, struct symbol *out)
{
	const struct symbol_entry *end = table->list.items + table->list.count;
	const struct symbol_entry *next = entry + 1;
	struct scope scope;

	*out = (struct symbol){ entry->name, module, entry->address, 0, entry->type };
	if (table == &kernel->unlisted)
		return;
	if (next < end && next->address == entry->address)
		next = table->list.items + table_rank(table, entry->address);
	if (next < end)
		out->size = next->address - entry->address;
	if (scope_at(kernel, entry->address, &scope)) {
		uint64_t left = scope.range.start + scope.range.size - entry->address;

		out->size = next < end ? MIN(out->size, left) : left;
	}
}

bool symbol_find(const struct kernel *kernel, const char *name, size_t index, struct symbol *out)
{
	const struct module_list *modules = &kernel->modules;

	for (size_t i = 0; i < 2 + modules->list.count; i++) {
		const struct symbol_table *table = i == 0 ? &kernel->symbols :
						   i == 1 ? &kernel->unlisted :
							    &modules->details.items[i - 2].symbols;
		const struct symbol_entry *entry = table_find_nth(table, name, &index);

		if (entry) {
			describe(kernel, table, i < 2 ? NULL : modules->list.items[i - 2].name,
				 entry, out);
			return true;
		}
	}
	return false;
}

gva_t symbol_address(const struct kernel *kernel, const char *name)
{
	struct symbol symbol;

	return symbol_find(kernel, name, 0, &symbol) ? symbol.address : 0;
}

/* The `index`th alias of the last symbol at or below `address`. */
static bool alias_below(const struct kernel *kernel, gva_t address, size_t index,
			struct symbol *out)
{
	struct scope scope;
	size_t end = scope_at(kernel, address, &scope) ? table_rank(scope.table, address) : 0;

	if (!end)
		return false;

	const struct symbol_entry *entries = scope.table->list.items;
	gva_t start = entries[end - 1].address;
	size_t first = end - 1;

	if (first && entries[first - 1].address == start)
		first = start ? table_rank(scope.table, start - 1) : 0;
	if (!range_has(scope.range, start) || index >= end - first)
		return false;
	describe(kernel, scope.table, scope.module, &entries[first + index], out);
	return true;
}

bool symbol_at(const struct kernel *kernel, gva_t address, struct symbol *out)
{
	return alias_below(kernel, address, 0, out);
}

bool symbol_of_return(const struct kernel *kernel, gva_t address, struct symbol *out)
{
	if (!symbol_at(kernel, address, out))
		return symbol_at(kernel, address - 1, out);
	if (out->address != address || strstr(out->name, "_trampoline") ||
	    !strcmp(out->name, "return_to_handler") || !strcmp(out->name, "ret_from_fork") ||
	    !strcmp(out->name, "ret_from_fork_asm"))
		return true;
	return symbol_at(kernel, address - 1, out);
}

bool symbol_alias(const struct kernel *kernel, gva_t address, size_t index, struct symbol *out)
{
	return alias_below(kernel, address, index, out) && out->address == address;
}

size_t symbol_count(const struct kernel *kernel)
{
	size_t count = kernel->symbols.list.count;

	for (size_t i = 0; i < kernel->modules.details.count; i++)
		count += kernel->modules.details.items[i].symbols.list.count;
	return count;
}

void symbol_get(const struct kernel *kernel, size_t index, struct symbol *out)
{
	const struct symbol_table *table = &kernel->symbols;
	const char *module = NULL;

	for (size_t i = 0; index >= table->list.count; i++) {
		if (i == kernel->modules.list.count) {
			*out = (struct symbol){ .name = "" };
			return;
		}
		index -= table->list.count;
		table = &kernel->modules.details.items[i].symbols;
		module = kernel->modules.list.items[i].name;
	}
	describe(kernel, table, module, &table->list.items[index], out);
}
