/* Keeps the list of modules in step with the guest's. */
#include "vmm/linux/modules.h"

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/debug_parts.h"
#include "vmm/linux/live_list.h"
#include "vmm/linux/module_contents.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/types.h"

#define MAX_MODULES 4096
#define MAX_STRUCT_SIZE 16384
#define MAX_NAME 64
#define MAX_REGION_SIZE (1ULL << 31)
#define MAX_SYMBOLS (2U << 20)
/* MODULE_STATE_UNFORMED: load_module() lists a module before it has laid it out and linked it. */
#define STATE_UNFORMED 3

struct module_list {
	VECTOR(struct module) list;
	VECTOR(struct module_detail) details; /* in the same order */
	/* What the sets of symbols and types borrow: */
	struct module_symbols *symbols;
	struct module_types *types;
	VECTOR(struct module_region) regions;
};

struct modules {
	struct module_list loaded;
	struct type_store types;
	uint64_t last_serial;
};

struct region_layout {
	struct field base, size, text_size;
};

struct module_layout {
	uint32_t size;
	struct field list, name, state, references, kallsyms, node, node_id;
	struct region_layout regions[MODULE_MAX_REGIONS];
	size_t region_count;
	size_t init_text; /* which of the regions; the first holds the other text */
};

struct refresh {
	struct kernel *kernel;
	struct module_layout layout;
	struct module_list next;
	size_t last_match; /* the order of the list does not change, so search on from here */
	uint8_t copy[MAX_STRUCT_SIZE];
};

static struct field field_within(struct field inner, uint64_t offset)
{
	return (struct field){ inner.offset + offset, inner.size };
}

/* Older kernels have a core and an init region, each with its text at the start. */
static void regions_find_pair(const struct kernel *kernel, struct module_layout *out)
{
	static const char *const names[] = { "core_layout", "init_layout" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		uint32_t at = field_find(kernel, "module", names[i]).offset;

		out->regions[out->region_count++] = (struct region_layout){
			field_within(field_find(kernel, "module_layout", "base"), at),
			field_within(field_find(kernel, "module_layout", "size"), at),
			field_within(field_find(kernel, "module_layout", "text_size"), at),
		};
	}
	out->init_text = 1;
}

static void regions_find(const struct kernel *kernel, struct module_layout *out)
{
	struct field array = field_find(kernel, "module", "mem");
	struct field base = field_find(kernel, "module_memory", "base");
	struct field size = field_find(kernel, "module_memory", "size");
	uint32_t step = struct_size(kernel, "module_memory");
	int64_t init_text;
	struct type kinds;

	if (!array.size || !step) {
		regions_find_pair(kernel, out);
		return;
	}
	if (array.size / step > MODULE_MAX_REGIONS ||
	    !type_find(kernel, "enum mod_mem_type", &kinds) ||
	    !enumerator_of(kinds, "MOD_INIT_TEXT", &init_text))
		return;
	for (uint64_t at = array.offset; out->region_count < array.size / step; at += step)
		out->regions[out->region_count++] =
			(struct region_layout){ field_within(base, at), field_within(size, at),
						field_within(size, at) };
	out->init_text = init_text;
}

static int layout_find(const struct kernel *kernel, struct module_layout *out)
{
	*out = (struct module_layout){
		.size = struct_size(kernel, "module"),
		.list = field_find(kernel, "module", "list"),
		.name = field_find(kernel, "module", "name"),
		.state = field_find(kernel, "module", "state"),
		.references = field_find(kernel, "module", "refcnt"),
		.kallsyms = field_find(kernel, "module", "kallsyms"),
		.node = field_find(kernel, "module", "mkobj.kobj.sd"),
		.node_id = field_find(kernel, "kernfs_node", "id"),
	};
	regions_find(kernel, out);

	bool valid = out->size <= MAX_STRUCT_SIZE && out->init_text < out->region_count &&
		     field_fits(out->name, out->size) && field_fits(out->state, out->size) &&
		     field_fits(out->kallsyms, out->size) &&
		     (!out->references.size || field_fits(out->references, out->size));

	for (size_t i = 0; i < out->region_count; i++)
		valid &= field_fits(out->regions[i].base, out->size) &&
			 field_fits(out->regions[i].size, out->size) &&
			 field_fits(out->regions[i].text_size, out->size);
	return valid ? 0 :
		       error_of(ERROR_UNSUPPORTED, "the guest's struct module is in no known form");
}

int module_text_layout_find(const struct kernel *kernel, struct module_text_layout *out)
{
	struct module_layout layout;

	if (layout_find(kernel, &layout))
		return -1;

	const struct region_layout *text = layout.regions, *init = text + layout.init_text;

	*out = (struct module_text_layout){ layout.list.offset,
					    { text->base.offset, init->base.offset },
					    { text->text_size.offset, init->text_size.offset } };
	return 0;
}

static void regions_decode(const struct refresh *refresh, struct module *module,
			   struct module_detail *detail)
{
	const struct module_layout *layout = &refresh->layout;

	for (size_t i = 0; i < layout->region_count; i++) {
		struct range range = { field_get(refresh->copy, layout->regions[i].base),
				       field_get(refresh->copy, layout->regions[i].size) };

		if (!address_is_kernel(range.start) || range.size > MAX_REGION_SIZE ||
		    range.start + range.size < range.start ||
		    range_has(refresh->kernel->space.text, range.start))
			continue;
		detail->regions[i] = range;
		module->size += range.size;
	}

	struct range text = detail->regions[0];
	struct range init = detail->regions[layout->init_text];

	module->text = text.start;
	module->text_size = MIN(text.size, field_get(refresh->copy, layout->regions[0].text_size));
	module->init_text = init.start;
	module->init_text_size = MIN(
		init.size, field_get(refresh->copy, layout->regions[layout->init_text].text_size));
}

/* A module that is loaded again while we look at it leads the walk back to the list's start. */
static bool is_listed(const struct module_list *modules, gva_t address)
{
	for (size_t i = 0; i < modules->list.count; i++) {
		if (modules->list.items[i].address == address)
			return true;
	}
	return false;
}

static int visit_module(struct refresh *refresh, gva_t address)
{
	const struct module_layout *layout = &refresh->layout;
	struct module module = { .address = address };
	struct module_detail detail = { 0 };
	char name[MAX_NAME + 1] = { 0 };

	if (kernel_read(refresh->kernel, module.address, refresh->copy, layout->size))
		return -1;

	uint64_t state = field_get(refresh->copy, layout->state);

	if (state >= STATE_UNFORMED || is_listed(&refresh->next, address))
		return 0;
	memcpy(name, refresh->copy + layout->name.offset, MIN(layout->name.size, MAX_NAME));
	module.name = name_pool_intern(&refresh->kernel->symbols.names, name);
	module.state = state;
	/* The kernel holds one reference itself, MODULE_REF_BASE, and does not show it. */
	if (layout->references.size)
		module.references =
			(int)(uint32_t)(field_get(refresh->copy, layout->references) - 1);
	detail.symbols_source = field_get(refresh->copy, layout->kallsyms);
	/* A rebuilt module may take the very place of the old one, but not its number in sysfs. */
	detail.identity = field_read(refresh->kernel,
				     field_read(refresh->kernel, module.address, layout->node),
				     layout->node_id);
	regions_decode(refresh, &module, &detail);
	refresh->next.details.count = refresh->next.list.count;
	if (!module.name || vector_push(&refresh->next.list, module))
		return -1;
	return vector_push(&refresh->next.details, detail);
}

static int list_read(struct refresh *refresh, gva_t head)
{
	const struct live_list list = {
		.head = head,
		.node = refresh->layout.list.offset,
		.limit = MAX_MODULES,
		.collected = &refresh->next.list.count,
	};
	struct reader reader = { .kernel = refresh->kernel };
	struct live_walk walk = { 0 };
	gva_t module;
	int found;

	live_walk_start(&walk, &reader, list);
	do
		found = live_walk_next(&walk, &module);
	while (found > 0 && (!visit_module(refresh, module) || !live_walk_excuse(&walk)));
	live_walk_free(&walk);
	if (found)
		return -1;
	refresh->next.details.count = refresh->next.list.count;
	return 0;
}

/* What the last refresh knew of this very module, or NULL. */
static struct module_detail *detail_known(struct refresh *refresh, size_t index)
{
	const struct module_list *old = &refresh->kernel->modules->loaded;
	const struct module *module = &refresh->next.list.items[index];
	const struct module_detail *detail = &refresh->next.details.items[index];

	for (size_t i = 0; i < old->list.count; i++) {
		size_t at = (refresh->last_match + i) % old->list.count;
		struct module_detail *known = &old->details.items[at];

		if (old->list.items[at].address == module->address &&
		    old->list.items[at].name == module->name &&
		    known->symbols_source == detail->symbols_source &&
		    known->identity == detail->identity &&
		    !memcmp(known->regions, detail->regions, sizeof(known->regions))) {
			refresh->last_match = at;
			return known;
		}
	}
	return NULL;
}

static void details_fill(struct refresh *refresh)
{
	size_t budget = MAX_SYMBOLS;

	for (size_t i = 0; i < refresh->next.list.count; i++) {
		struct module_detail *detail = &refresh->next.details.items[i];
		struct module_detail *known = detail_known(refresh, i);

		if (known) {
			*detail = *known;
			*known = (struct module_detail){ 0 };
		} else {
			detail->serial = ++refresh->kernel->modules->last_serial;
		}
		refresh->next.list.items[i].serial = detail->serial;
		/* A module that is going away under us has no symbols until the next refresh. */
		if (!detail->symbols.list.count &&
		    module_symbols_read(refresh->kernel, detail, budget))
			log_debug("no symbols for module %s: %s", refresh->next.list.items[i].name,
				  error_text());
		budget -= MIN(budget, detail->symbols.list.count);
	}
	module_types_attach(refresh->kernel, &refresh->kernel->modules->types,
			    refresh->next.list.items, refresh->next.details.items,
			    refresh->next.list.count);
}

static void add_types_from_dwarf(const struct kernel *kernel, struct module_list *modules)
{
	for (size_t i = 0; kernel->aids.wants_module_types && i < modules->list.count; i++) {
		struct module_detail *detail = &modules->details.items[i];

		if (!detail->types)
			detail->types = debug_parts_module_types(
				kernel, modules->list.items[i].name, detail);
	}
}

static int region_compare(const void *a, const void *b)
{
	return order_of(((const struct module_region *)a)->range.start,
			((const struct module_region *)b)->range.start);
}

static int regions_index(struct module_list *modules)
{
	for (size_t i = 0; i < modules->details.count; i++) {
		for (size_t j = 0; j < MODULE_MAX_REGIONS; j++) {
			struct module_region region = { modules->details.items[i].regions[j], i };

			if (region.range.size && vector_push(&modules->regions, region))
				return -1;
		}
	}
	if (modules->regions.count)
		qsort(modules->regions.items, modules->regions.count, sizeof(struct module_region),
		      region_compare);
	return 0;
}

/* Takes all the memory that lend() needs, since by then the old list is past saving. */
static int prepare_lending(struct module_list *modules)
{
	modules->symbols = allocate(modules->list.count + 1, sizeof(*modules->symbols));
	modules->types = allocate(modules->list.count + 1, sizeof(*modules->types));
	return modules->symbols && modules->types ? regions_index(modules) : -1;
}

static void lend(struct module_list *modules, struct symbol_set *symbols, struct type_set *types)
{
	for (size_t i = 0; i < modules->list.count; i++) {
		const struct module_detail *detail = &modules->details.items[i];
		const char *name = modules->list.items[i].name;

		modules->symbols[i] = (struct module_symbols){ name, &detail->symbols };
		modules->types[i] = (struct module_types){ name, detail->types };
	}
	symbols->modules = modules->symbols;
	symbols->regions = modules->regions.items;
	symbols->region_count = modules->regions.count;
	types->modules = modules->types;
	symbols->module_count = types->module_count = modules->list.count;
}

static void module_list_free(struct module_list *modules)
{
	for (size_t i = 0; i < modules->details.count; i++)
		symbol_table_free(&modules->details.items[i].symbols);
	free(modules->list.items);
	free(modules->details.items);
	free(modules->symbols);
	free(modules->types);
	free(modules->regions.items);
	*modules = (struct module_list){ 0 };
}

int modules_refresh(struct kernel *kernel)
{
	gva_t head = core_symbol(kernel, "modules");
	struct refresh refresh = { .kernel = kernel };

	if (!head && !core_symbol(kernel, "print_modules"))
		return 0;
	if (!head)
		return error_of(
			ERROR_UNSUPPORTED,
			"cannot find the guest's modules: build its kernel with CONFIG_KALLSYMS_ALL=y");
	if (layout_find(kernel, &refresh.layout) || list_read(&refresh, head) ||
	    prepare_lending(&refresh.next)) {
		module_list_free(&refresh.next);
		return error_context("cannot list the guest's modules");
	}
	/* Filling the new list takes the symbols out of the old one. */
	kernel_change_begin(kernel);
	details_fill(&refresh);
	add_types_from_dwarf(kernel, &refresh.next);
	lend(&refresh.next, &kernel->symbols, &kernel->types);
	module_list_free(&kernel->modules->loaded);
	kernel->modules->loaded = refresh.next;
	kernel_change_end(kernel);
	return 0;
}

const struct module *modules_get(const struct kernel *kernel, size_t *count)
{
	*count = kernel->modules->loaded.list.count;
	return kernel->modules->loaded.list.items;
}

const struct module *module_at(const struct kernel *kernel, gva_t address)
{
	const struct module_region *region = symbol_set_region(&kernel->symbols, address);

	return region ? &kernel->modules->loaded.list.items[region->module] : NULL;
}

struct module_detail *module_detail(const struct kernel *kernel, size_t index)
{
	return &kernel->modules->loaded.details.items[index];
}

struct modules *modules_create(void)
{
	return allocate(1, sizeof(struct modules));
}

void modules_destroy(struct modules *modules)
{
	if (!modules)
		return;
	module_list_free(&modules->loaded);
	type_store_free(&modules->types);
	free(modules);
}
