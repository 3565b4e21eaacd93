/* All the symbol tables of a kernel. symbols.h has the questions that they answer. */
#pragma once

#include "vmm/linux/space.h"
#include "vmm/linux/symbol_table.h"

struct module_symbols {
	const char *module;
	const struct symbol_table *table;
};

struct module_region {
	struct range range;
	size_t module; /* its place in the list of modules */
};

/* A zeroed set is empty. */
struct symbol_set {
	struct symbol_table core; /* as kallsyms has them */
	bool lists_data; /* CONFIG_KALLSYMS_ALL */
	struct symbol_table unlisted; /* without it: exported and recovered variables, unsorted */
	struct name_pool names; /* that must last as long as the kernel */

	/* Lent by the list of modules, until its next refresh: */
	const struct module_symbols *modules;
	size_t module_count;
	const struct module_region *regions; /* sorted */
	size_t region_count;
};

void symbol_set_free(struct symbol_set *set);

/* The address of a symbol of the core kernel, or 0. */
gva_t symbol_set_core(const struct symbol_set *set, const char *name);

/* Makes a symbol known that kallsyms leaves out. Index `unlisted` again afterwards. */
int symbol_set_add_unlisted(struct symbol_set *set, const char *name, gva_t address);

/* The memory of a module that holds `address`, or NULL. */
const struct module_region *symbol_set_region(const struct symbol_set *set, gva_t address);
