#include "vmm/linux/debuginfo.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/linux/debug_errors.h"
#include "vmm/linux/debug_inlining.h"
#include "vmm/linux/debug_line.h"
#include "vmm/linux/debug_parts.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"

#define CORE SIZE_MAX /* in place of a module's index */
#define MOST_NAMESAKES 1024

struct code {
	struct debug_file *file; /* NULL without debuginfo */
	const struct symbol_table *symbols;
};

static struct code code_of(const struct kernel *kernel, size_t module)
{
	if (module == CORE)
		return (struct code){ debug_parts_core(kernel), &kernel->symbols.core };

	const struct module_symbols *own = &kernel->symbols.modules[module];

	return (struct code){
		debug_parts_module(kernel, own->module, module_detail(kernel, module)), own->table
	};
}

/* The file that describes a guest's address, and its own address for that; or NULL. */
static struct debug_file *locate(const struct kernel *kernel, gva_t address, Dwarf_Addr *out)
{
	if (!kernel->debug)
		return NULL;

	const struct module_region *region = symbol_set_region(&kernel->symbols, address);

	if (!region && !range_has(kernel->space.text, address) &&
	    !range_has(kernel->space.init_text, address))
		return NULL;

	struct code code = code_of(kernel, region ? region->module : CORE);

	*out = code.file ? debug_file_address(code.file, code.symbols, address) : 0;
	return *out ? code.file : NULL;
}

const struct source_lines *debuginfo_lines(const struct kernel *kernel, gva_t address)
{
	Dwarf_Addr own;
	struct debug_file *file = locate(kernel, address, &own);

	return file ? debug_file_lines(file, own) : NULL;
}

/* Namesakes are told apart by their modules and sizes, or else not at all. */
static gva_t find_function(const struct kernel *kernel, const char *name, const char *module,
			   uint64_t size)
{
	struct symbol symbol;
	gva_t found = 0;

	for (size_t i = 0; i < MOST_NAMESAKES && symbol_find(kernel, name, i, &symbol); i++) {
		if (symbol.size != size || strcmp(symbol.module ?: "", module) != 0)
			continue;
		if (found)
			return 0;
		found = symbol.address;
	}
	return found;
}

const struct source_lines *debuginfo_logged_lines(const struct kernel *kernel, const char *text)
{
	const char *frame = kernel->debug ? strstr(text, " in ") : NULL;
	char name[128], offset[17], size[17], module[64] = "";

	if (!frame || sscanf(frame, " in %127[^+ ]+0x%16[0-9a-f]/0x%16[0-9a-f] [%63[^] ]", name,
			     offset, size, module) < 3)
		return NULL;

	gva_t function = find_function(kernel, name, module, strtoull(size, NULL, 16));

	return function ? debuginfo_lines(kernel, function + strtoull(offset, NULL, 16) - 1) : NULL;
}

const struct source_lines *debuginfo_error_lines(const struct kernel *kernel, gva_t address,
						 const char *name)
{
	Dwarf_Addr own;
	struct debug_file *file = locate(kernel, address, &own);

	return file ? debug_error_lines(file, own, name) : NULL;
}

bool debuginfo_describe_inlining(const struct kernel *kernel, gva_t address, struct buffer *out)
{
	Dwarf_Addr own;
	struct debug_file *file = locate(kernel, address, &own);

	return file && debug_describe_inlining(file, own, out);
}

struct line_walk {
	struct line_search search;
	int (*each)(void *context, gva_t address);
	void *context;
	size_t copies, live_copies;
};

static bool is_live_code(const struct kernel *kernel, gva_t address)
{
	struct kernel_mapping mapping;

	return range_has(kernel->space.text, address) ||
	       (address && !kernel_translate(kernel, address, &mapping) && mapping.executable);
}

static int walk_code(const struct kernel *kernel, struct code code, struct line_walk *walk)
{
	struct line_search *search = &walk->search;

	if (!code.file)
		return 0;
	search->addresses.count = 0;

	int result = debug_line_search(code.file, search);

	walk->copies += search->addresses.count;
	for (size_t i = 0; i < search->addresses.count && !result; i++) {
		gva_t address =
			debug_guest_address(code.file, code.symbols, search->addresses.items[i]);

		if (!is_live_code(kernel, address))
			continue;
		walk->live_copies++;
		result = walk->each(walk->context, address);
	}
	return result;
}

static int explain_no_code(const struct line_search *search)
{
	AUTO_BUFFER nearest = { 0 };

	if (search->below)
		buffer_printf(&nearest, "%u%s", search->below, search->above ? ", " : "");
	if (search->above)
		buffer_printf(&nearest, "%u", search->above);
	return error_of(ERROR_NOT_FOUND, "no code begins at %s:%u (nearest lines with code: %s)",
			search->seen_as, search->line, buffer_text(&nearest));
}

static int explain_no_line(const struct kernel *kernel, const struct line_walk *walk)
{
	const struct line_search *search = &walk->search;

	if (walk->copies)
		return error_of(
			ERROR_NOT_FOUND,
			"%s:%u is only in init code that has been freed: launch the guest to trace it",
			search->seen_as, search->line);
	if (search->seen_as)
		return explain_no_code(search);
	if (!debug_parts_core(kernel))
		return error_of(
			ERROR_NOT_FOUND,
			"%s:%u needs debuginfo, and none was found for the kernel %s: give its vmlinux, the module or their folder with --debuginfo PATH",
			search->file, search->line, kernel->release);
	return error_of(
		ERROR_NOT_FOUND,
		"no code of the kernel or of a loaded module comes from a file %s: check the name, or load its module and give that to --debuginfo",
		search->file);
}

int debuginfo_each_address(struct kernel *kernel, const char *file, unsigned int line,
			   int (*each)(void *context, gva_t address), void *context)
{
	struct line_walk walk = { { text_behind(file, "./") ?: file, .line = line },
				  each,
				  .context = context };
	int result =
		debug_parts_seek(kernel, true) ?: walk_code(kernel, code_of(kernel, CORE), &walk);

	for (size_t i = 0; i < kernel->symbols.module_count && !result; i++)
		result = walk_code(kernel, code_of(kernel, i), &walk);
	free(walk.search.addresses.items);
	return result || walk.live_copies ? result : explain_no_line(kernel, &walk);
}
