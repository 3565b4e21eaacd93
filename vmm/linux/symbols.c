#include "vmm/linux/symbols.h"

#include "vmm/linux/parts.h"

/* The symbols that can hold an address, and where the last of them ends. */
struct scope {
	const struct symbol_table *table;
	const char *module;
	struct range range;
};

gva_t core_symbol(const struct kernel *kernel, const char *name)
{
	return symbol_set_core(&kernel->symbols, name);
}

static bool scope_at(const struct kernel *kernel, gva_t address, struct scope *out)
{
	*out = (struct scope){ .table = &kernel->symbols.core, .range = kernel->space.image };
	if (!kernel->symbols.lists_data)
		out->range = range_has(kernel->space.text, address) ? kernel->space.text :
								      kernel->space.init_text;
	if (range_has(out->range, address))
		return true;

	const struct module_region *region = symbol_set_region(&kernel->symbols, address);

	if (!region)
		return false;
	out->table = kernel->symbols.modules[region->module].table;
	out->module = kernel->symbols.modules[region->module].module;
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
	if (table == &kernel->symbols.unlisted)
		return;
	if (next < end && next->address == entry->address)
		next = table->list.items + symbol_table_rank(table, entry->address);
	if (next < end)
		out->size = next->address - entry->address;
	if (scope_at(kernel, entry->address, &scope)) {
		uint64_t left = scope.range.start + scope.range.size - entry->address;

		out->size = next < end ? MIN(out->size, left) : left;
	}
}

static bool find_in(const struct kernel *kernel, struct module_symbols where, const char *name,
		    size_t *skip, struct symbol *out)
{
	const struct symbol_entry *entry = symbol_table_find_nth(where.table, name, skip);

	if (entry)
		describe(kernel, where.table, where.module, entry, out);
	return entry;
}

bool symbol_find(const struct kernel *kernel, const char *name, size_t index, struct symbol *out)
{
	const struct symbol_set *set = &kernel->symbols;

	if (find_in(kernel, (struct module_symbols){ .table = &set->core }, name, &index, out) ||
	    find_in(kernel, (struct module_symbols){ .table = &set->unlisted }, name, &index, out))
		return true;
	for (size_t i = 0; i < set->module_count; i++) {
		if (find_in(kernel, set->modules[i], name, &index, out))
			return true;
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
	size_t end =
		scope_at(kernel, address, &scope) ? symbol_table_rank(scope.table, address) : 0;

	if (!end)
		return false;

	const struct symbol_entry *entries = scope.table->list.items;
	gva_t start = entries[end - 1].address;
	size_t first = end - 1;

	if (first && entries[first - 1].address == start)
		first = start ? symbol_table_rank(scope.table, start - 1) : 0;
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
	if (address == ADDRESS_OF_USER || address == ADDRESS_OF_IDLE) {
		*out = (struct symbol){ address == ADDRESS_OF_USER ? "[user]" : "[idle]",
					.address = address, .type = 't' };
		return true;
	}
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
	size_t count = kernel->symbols.core.list.count;

	for (size_t i = 0; i < kernel->symbols.module_count; i++)
		count += kernel->symbols.modules[i].table->list.count;
	return count;
}

void symbol_get(const struct kernel *kernel, size_t index, struct symbol *out)
{
	const struct symbol_table *table = &kernel->symbols.core;
	const char *module = NULL;

	for (size_t i = 0; index >= table->list.count; i++) {
		if (i == kernel->symbols.module_count) {
			*out = (struct symbol){ .name = "" };
			return;
		}
		index -= table->list.count;
		table = kernel->symbols.modules[i].table;
		module = kernel->symbols.modules[i].module;
	}

	const struct symbol_entry *entry = &table->list.items[index];

	*out = (struct symbol){ entry->name, module, entry->address, 0, entry->type };
}
