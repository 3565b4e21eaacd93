#include "vmm/linux/module_contents.h"

#include <ctype.h>
#include <elf.h>
#include <inttypes.h>
#include <zlib.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"

#define MAX_STRINGS (64 * MIB)
#define MAX_BTF_SIZE (32 * MIB)
#define MAX_BTF_TOTAL (256 * MIB)
#define MAX_BTF_OBJECTS 8192

struct numbered_symbol {
	struct symbol_entry entry;
	size_t number;
};

/* Of aliases, the guest prints the one that comes first in the module's own table. */
static int numbered_compare(const void *a, const void *b)
{
	const struct numbered_symbol *left = a, *right = b;
	int order = order_of(left->entry.address, right->entry.address);

	return order ? order : order_of(left->number, right->number);
}

/* The assembler's marks and local labels name nothing. */
static bool is_label(const char *name)
{
	return !name[0] || name[0] == '$' || !strncmp(name, ".L", 2) || !strncmp(name, "L0", 2);
}

static const struct range *region_of(const struct module_detail *detail, gva_t address)
{
	for (size_t i = 0; i < MODULE_MAX_REGIONS; i++) {
		if (range_has(detail->regions[i], address))
			return &detail->regions[i];
	}
	return NULL;
}

static uint64_t source_field(const struct kernel *kernel, const struct module_detail *detail,
			     const char *name)
{
	return field_read(kernel, detail->symbols_source, field_find(kernel, "mod_kallsyms", name));
}

/* The string table has no size of its own: it ends within the region, behind the last name. */
static char *strings_copy(const struct kernel *kernel, const struct module_detail *detail,
			  const Elf64_Sym *symbols, size_t count)
{
	gva_t strings = source_field(kernel, detail, "strtab");
	const struct range *region = region_of(detail, strings);
	uint64_t left = region ? MIN(region->start + region->size - strings, MAX_STRINGS) : 0;
	uint64_t last = 0;

	for (size_t i = 0; i < count; i++)
		last = MAX(last, symbols[i].st_name);
	if (last >= left) {
		error_set("its symbols' names lie outside it");
		return NULL;
	}
	return kernel_copy(kernel, strings, MIN(last + SYMBOL_MAX_NAME, left));
}

static int table_fill(struct symbol_table *table, struct numbered_symbol *found, size_t count)
{
	qsort(found, count, sizeof(*found), numbered_compare);
	table->list.items = allocate(count + 1, sizeof(*table->list.items));
	if (!table->list.items)
		return -1;
	table->list.count = table->list.capacity = count;
	for (size_t i = 0; i < count; i++)
		table->list.items[i] = found[i].entry;
	return symbol_table_index(table);
}

int module_symbols_read(struct kernel *kernel, struct module_detail *detail, size_t budget)
{
	uint64_t count = source_field(kernel, detail, "num_symtab");
	size_t kept = 0;

	symbol_table_free(&detail->symbols);
	if (!count || count > budget)
		return error_set("it claims %" PRIu64 " symbols", count);

	AUTO_FREE Elf64_Sym *symbols = kernel_copy(kernel, source_field(kernel, detail, "symtab"),
						   count * sizeof(*symbols));
	AUTO_FREE uint8_t *types =
		kernel_copy(kernel, source_field(kernel, detail, "typetab"), count);
	AUTO_FREE char *strings = symbols ? strings_copy(kernel, detail, symbols, count) : NULL;
	AUTO_FREE struct numbered_symbol *found = allocate(count, sizeof(*found));

	if (!types || !strings || !found)
		return -1;
	for (size_t i = 0; i < count; i++) {
		const char *name = strings + symbols[i].st_name;

		if (symbols[i].st_shndx == SHN_UNDEF || is_label(name) ||
		    strnlen(name, SYMBOL_MAX_NAME) == SYMBOL_MAX_NAME)
			continue;
		name = name_pool_intern(&kernel->symbols.names, name);
		if (!name)
			return -1;
		found[kept++] = (struct numbered_symbol){
			{ symbols[i].st_value, name, (char)tolower(types[i]) }, i
		};
	}
	return table_fill(&detail->symbols, found, kept);
}

void type_store_free(struct type_store *store)
{
	for (size_t i = 0; i < store->list.count; i++)
		types_free(store->list.items[i]);
	free((void *)store->list.items);
}

/* Types are never freed before the kernel, so a module that comes again gets the same ones. */
static struct types *types_intern(const struct kernel *kernel, struct type_store *store, void *raw,
				  size_t size)
{
	uint64_t digest = crc32(0, raw, size) << 32 | (adler32(1, raw, size) ^ size);

	for (size_t i = 0; i < store->list.count; i++) {
		if (store->list.items[i]->digest == digest)
			return store->list.items[i];
	}
	if (store->list.count == MAX_BTF_OBJECTS) {
		error_set("more than %d different modules have been loaded", MAX_BTF_OBJECTS);
		return NULL;
	}

	struct types *types = types_parse(raw, size, kernel->types.core);

	store->bytes += size;
	if (!types || vector_push(&store->list, types)) {
		types_free(types);
		return NULL;
	}
	types->digest = digest;
	return types;
}

static struct types *types_read(const struct kernel *kernel, struct type_store *store, gva_t btf)
{
	uint64_t size = field_read(kernel, btf, field_find(kernel, "btf", "data_size"));

	if (size > MAX_BTF_SIZE || store->bytes > MAX_BTF_TOTAL) {
		error_set("it is too large");
		return NULL;
	}

	AUTO_FREE void *raw = kernel_copy(
		kernel, field_read(kernel, btf, field_find(kernel, "btf", "data")), size);

	return raw ? types_intern(kernel, store, raw, size) : NULL;
}

struct types_walk {
	const struct kernel *kernel;
	struct type_store *store;
	const struct module *modules;
	struct module_detail *details;
	size_t count;
	struct field list, module, btf;
};

static int visit_btf(void *context, gva_t node)
{
	struct types_walk *walk = context;
	gva_t entry = node - walk->list.offset;
	gva_t owner = field_read(walk->kernel, entry, walk->module);

	for (size_t i = 0; i < walk->count; i++) {
		struct module_detail *detail = &walk->details[i];

		if (walk->modules[i].address != owner || detail->types_sought)
			continue;
		detail->types_sought = true;
		detail->types = types_read(walk->kernel, walk->store,
					   field_read(walk->kernel, entry, walk->btf));
		if (!detail->types)
			log_debug("no types for module %s: %s", walk->modules[i].name,
				  error_text());
	}
	return 0;
}

void module_types_attach(const struct kernel *kernel, struct type_store *store,
			 const struct module *modules, struct module_detail *details, size_t count)
{
	gva_t head = core_symbol(kernel, "btf_modules");
	bool wanted = false;

	for (size_t i = 0; i < count; i++)
		wanted |= !details[i].types_sought;
	if (!head || !wanted || kernel->types.is_renumbered)
		return;

	struct types_walk walk = {
		.kernel = kernel,
		.store = store,
		.modules = modules,
		.details = details,
		.count = count,
		.list = field_find(kernel, "btf_module", "list"),
		.module = field_find(kernel, "btf_module", "module"),
		.btf = field_find(kernel, "btf_module", "btf"),
	};

	if (list_walk(kernel, head, MAX_BTF_OBJECTS, visit_btf, &walk))
		return;
	/* btf_module_notify() adds the types at MODULE_STATE_COMING, so they may be yet to come. */
	for (size_t i = 0; i < count; i++)
		details[i].types_sought |= modules[i].state == MODULE_LIVE;
}
