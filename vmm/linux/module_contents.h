/* A module's symbols and types. */
#pragma once

#include "vmm/linux/modules.h"
#include "vmm/linux/symbol_set.h"

#define MODULE_MAX_REGIONS 12

/* What is known of a module besides its `struct module`. */
struct module_detail {
	struct symbol_table symbols;
	struct types *types; /* NULL without BTF */
	struct range regions[MODULE_MAX_REGIONS];
	gva_t symbols_source; /* its struct mod_kallsyms when the symbols were read */
	uint64_t identity; /* tells it from another module at the same address */
	uint64_t serial;
	struct debug_part *debug; /* NULL without debuginfo */
	bool types_sought;
	bool debug_sought;
};

/* The types of every module seen so far. A zeroed store is empty. */
struct type_store {
	VECTOR(struct types *) list;
	uint64_t bytes;
};

void type_store_free(struct type_store *store);

/* Fills `detail->symbols` with at most `budget` symbols. */
int module_symbols_read(struct kernel *kernel, struct module_detail *detail, size_t budget);

/* Looks for the BTF of those that have none yet. One whose BTF is bad does without. */
void module_types_attach(const struct kernel *kernel, struct type_store *store,
			 const struct module *modules, struct module_detail *details, size_t count);
