#include "vmm/linux/symbol_table.h"

#include <string.h>

int symbol_table_index(struct symbol_table *table)
{
	if (hash_index_reset(&table->index, table->list.count))
		return -1;
	for (size_t i = table->list.count; i--;)
		hash_index_add(&table->index, name_hash(table->list.items[i].name), i);
	return 0;
}

void symbol_table_free(struct symbol_table *table)
{
	free(table->list.items);
	free(table->names);
	hash_index_free(&table->index);
	*table = (struct symbol_table){ 0 };
}

const struct symbol_entry *symbol_table_find_nth(const struct symbol_table *table, const char *name,
						 size_t *skip)
{
	hash_index_for_each(item, &table->index, name_hash(name)) {
		if (!strcmp(table->list.items[item].name, name) && !(*skip)--)
			return &table->list.items[item];
	}
	return NULL;
}

const struct symbol_entry *symbol_table_find(const struct symbol_table *table, const char *name)
{
	return symbol_table_find_nth(table, name, &(size_t){ 0 });
}

size_t symbol_table_rank(const struct symbol_table *table, gva_t address)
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
