/* The symbols of the core kernel or of one module, by address and by name. */
#pragma once

#include "proto/address.h"
#include "vmm/linux/names.h"

#define SYMBOL_MAX_NAME 512

struct symbol_entry {
	gva_t address;
	const char *name;
	char type;
};

/* A zeroed table is empty. */
struct symbol_table {
	VECTOR(struct symbol_entry) list; /* sorted by address */
	struct hash_index index;
	char *names; /* NULL if they are in a pool */
};

/* Call it after changing the list. */
int symbol_table_index(struct symbol_table *table);
void symbol_table_free(struct symbol_table *table);

const struct symbol_entry *symbol_table_find(const struct symbol_table *table, const char *name);
/* Counts `*skip` down over the symbols of that name, and returns the one that it ends at. */
const struct symbol_entry *symbol_table_find_nth(const struct symbol_table *table, const char *name,
						 size_t *skip);

/* How many symbols lie at or below `address`. */
size_t symbol_table_rank(const struct symbol_table *table, gva_t address);
