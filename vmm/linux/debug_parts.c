#include "vmm/linux/debug_parts.h"

#include "vmm/base/error.h"
#include "vmm/linux/debug_types.h"
#include "vmm/linux/parts.h"

/* Each is read when it is first needed, and only once. */
struct debug_part {
	struct debug_elf *elf;
	struct debug_file *file;
	struct types *types;
	bool file_sought, types_sought;
};

struct debug_parts {
	struct debug_search *search;
	struct debug_part core;
	bool searched, fetched;
	VECTOR(struct debug_part *) modules; /* of all that were ever loaded */
};

struct debug_parts *debug_parts_create(struct debug_search *search)
{
	struct debug_parts *parts = allocate(1, sizeof(*parts));

	if (parts)
		parts->search = search;
	return parts;
}

static void part_free(struct debug_part *part)
{
	types_free(part->types);
	debug_file_close(part->file);
	debug_elf_close(part->elf);
}

void debug_parts_destroy(struct debug_parts *parts)
{
	if (!parts)
		return;
	for (size_t i = 0; i < parts->modules.count; i++) {
		part_free(parts->modules.items[i]);
		free(parts->modules.items[i]);
	}
	free((void *)parts->modules.items);
	part_free(&parts->core);
	free(parts);
}

int debug_parts_seek(const struct kernel *kernel, bool may_fetch)
{
	struct debug_parts *parts = kernel->debug;
	struct build_ids ids = { 0 };

	if (!parts || parts->core.elf || (parts->searched && (parts->fetched || !may_fetch)))
		return 0;
	build_ids_of_kernel(kernel, &ids);

	int result = parts->searched ? 0 :
				       debug_search_kernel(parts->search, kernel->release, &ids,
							   &parts->core.elf);

	parts->searched = true;
	parts->fetched = may_fetch;
	if (!result && may_fetch && !parts->core.elf)
		parts->core.elf = debug_search_fetch_kernel(parts->search, &ids);
	return result;
}

static struct debug_file *file_of(struct debug_parts *parts, struct debug_part *part)
{
	if (!part || !part->elf || part->file_sought)
		return part ? part->file : NULL;
	part->file_sought = true;
	part->file = debug_file_open(part->elf, parts->core.file);
	if (!part->file)
		debug_search_tell(parts->search, "%s", error_text());
	return part->file;
}

struct debug_file *debug_parts_core(const struct kernel *kernel)
{
	if (!kernel->debug || debug_parts_seek(kernel, false))
		return NULL;
	return file_of(kernel->debug, &kernel->debug->core);
}

static struct debug_part *find_module(const struct kernel *kernel, const char *name,
				      const struct module_detail *detail)
{
	struct debug_parts *parts = kernel->debug;
	struct build_ids ids = { 0 };

	for (size_t i = 0; i < MODULE_MAX_REGIONS; i++)
		build_ids_add_region(kernel, detail->regions[i], &ids);
	for (size_t i = 0; i < parts->modules.count; i++)
		if (build_ids_have(&ids, parts->modules.items[i]->elf->build_id))
			return parts->modules.items[i];

	struct debug_elf *elf = debug_search_module(parts->search, kernel->release, name, &ids);
	struct debug_part *part = elf ? allocate(1, sizeof(*part)) : NULL;

	if (!part || vector_push(&parts->modules, part)) {
		debug_elf_close(elf);
		free(part);
		return NULL;
	}
	part->elf = elf;
	return part;
}

static struct debug_part *part_of(const struct kernel *kernel, const char *name,
				  struct module_detail *detail)
{
	struct debug_parts *parts = kernel->debug;

	if (!parts || detail->debug_sought)
		return detail->debug;
	detail->debug_sought = true;
	debug_parts_seek(kernel, false);
	if (parts->core.elf || parts->search->given_count ||
	    debug_search_knows_module(parts->search, kernel->release, name))
		detail->debug = find_module(kernel, name, detail);
	return detail->debug;
}

/* The kernel's comes first, since it says where the top of the source tree is. */
struct debug_file *debug_parts_module(const struct kernel *kernel, const char *name,
				      struct module_detail *detail)
{
	struct debug_part *part = part_of(kernel, name, detail);

	if (part)
		debug_parts_core(kernel);
	return file_of(kernel->debug, part);
}

struct types *debug_parts_core_types(const struct kernel *kernel)
{
	struct debug_parts *parts = kernel->debug;

	if (debug_parts_seek(kernel, true))
		return NULL;
	if (!parts || !parts->core.elf) {
		error_of(ERROR_NOT_FOUND, "there is no debuginfo");
		return NULL;
	}

	struct types *types = debug_types_load(parts->search, parts->core.elf, NULL);

	if (!types || types_lookup(types, "task_struct", BTF_KIND_STRUCT, 0))
		return types;
	types_free(types);
	error_of(
		ERROR_UNSUPPORTED,
		"the DWARF of %s lacks the kernel's structs: build it without CONFIG_DEBUG_INFO_REDUCED and CONFIG_DEBUG_INFO_SPLIT",
		parts->core.elf->path);
	return NULL;
}

struct types *debug_parts_module_types(const struct kernel *kernel, const char *name,
				       struct module_detail *detail)
{
	struct debug_part *part = part_of(kernel, name, detail);

	if (!part || part->types_sought)
		return part ? part->types : NULL;
	part->types_sought = true;
	part->types = debug_types_load(kernel->debug->search, part->elf, kernel->types.core);
	if (!part->types)
		debug_search_tell(kernel->debug->search, "the module %s has no types: %s", name,
				  error_text());
	return part->types;
}
