#include "vmm/linux/debug_file.h"

#include <dwarf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"

#define KERNEL_ANCHOR "_stext"
/* Where this function is defined shows where the top of the tree was. */
#define LANDMARK "start_kernel"
#define LANDMARK_FILE "init/main.c"

/* The file was chosen and checked, so libdw must not look for another, or on the network. */
static int find_nothing(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
			const char *file_name, const char *link, GElf_Word checksum, char **found)
{
	return -1;
}

static int range_compare(const void *a, const void *b)
{
	return order_of(((const struct debug_range *)a)->start,
			((const struct debug_range *)b)->start);
}

static void ranges_add(struct debug_ranges *ranges, Dwarf_Die *die)
{
	struct debug_range range = { .die = *die };
	Dwarf_Addr base;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &range.start, &range.end)) > 0;)
		if (range.start < range.end && vector_push(&ranges->list, range))
			return;
}

static void ranges_sort(struct debug_ranges *ranges)
{
	if (ranges->list.count)
		qsort(ranges->list.items, ranges->list.count, sizeof(struct debug_range),
		      range_compare);
}

static int range_locate(const void *address, const void *item)
{
	const struct debug_range *range = item;
	Dwarf_Addr wanted = *(const Dwarf_Addr *)address;

	return wanted < range->start ? -1 : wanted >= range->end;
}

static bool ranges_find(const struct debug_ranges *ranges, Dwarf_Addr address, Dwarf_Die *out)
{
	const struct debug_range *range =
		ranges->list.count ? bsearch(&address, ranges->list.items, ranges->list.count,
					     sizeof(*range), range_locate) :
				     NULL;

	if (range)
		*out = range->die;
	return range;
}

/* By the units' own ranges, since clang leaves out .debug_aranges. */
static void index_units(struct debug_file *file)
{
	Dwarf_Die die;

	for (Dwarf_CU *unit = NULL;
	     !dwarf_get_units(file->dwarf, unit, &unit, NULL, NULL, &die, NULL);)
		ranges_add(&file->units, &die);
	ranges_sort(&file->units);
}

static const struct debug_ranges *functions_of(struct debug_file *file, Dwarf_Die *unit)
{
	Dwarf_Off offset = dwarf_dieoffset(unit);
	struct debug_ranges *functions = map_find(&file->functions, &offset, sizeof(offset));
	Dwarf_Die die;

	if (functions || !(functions = map_get(&file->functions, &offset, sizeof(offset))))
		return functions;
	for (int end = dwarf_child(unit, &die); !end; end = dwarf_siblingof(&die, &die))
		if (dwarf_tag(&die) == DW_TAG_subprogram)
			ranges_add(functions, &die);
	ranges_sort(functions);
	return functions;
}

static bool is_scope(Dwarf_Die *die)
{
	return dwarf_tag(die) == DW_TAG_inlined_subroutine ||
	       dwarf_tag(die) == DW_TAG_lexical_block;
}

/* Moves on to the scope directly inside that holds the address. */
static bool descend(Dwarf_Die *die, Dwarf_Addr address)
{
	for (int end = dwarf_child(die, die); !end; end = dwarf_siblingof(die, die))
		if (is_scope(die) && dwarf_haspc(die, address) > 0)
			return true;
	return false;
}

bool debug_file_scopes(struct debug_file *file, Dwarf_Addr address, struct debug_scopes *out)
{
	out->count = 0;
	if (!ranges_find(&file->units, address, &out->unit))
		return false;

	const struct debug_ranges *functions = functions_of(file, &out->unit);
	Dwarf_Die die;

	if (!functions || !ranges_find(functions, address, &die))
		return true;
	out->dies[out->count++] = die;
	while (out->count < DEBUG_MOST_SCOPES && descend(&die, address))
		if (dwarf_tag(&die) == DW_TAG_inlined_subroutine)
			out->dies[out->count++] = die;
	return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by `depth` */
static void visit_inlined(Dwarf_Die *scope, size_t depth,
			  void (*each)(void *context, Dwarf_Die *call), void *context)
{
	Dwarf_Die die;

	for (int end = dwarf_child(scope, &die); !end && depth; end = dwarf_siblingof(&die, &die)) {
		if (dwarf_tag(&die) == DW_TAG_inlined_subroutine)
			each(context, &die);
		if (is_scope(&die))
			visit_inlined(&die, depth - 1, each, context);
	}
}

void debug_each_inlined(Dwarf_Die *scope, void (*each)(void *context, Dwarf_Die *call),
			void *context)
{
	visit_inlined(scope, 4UL * DEBUG_MOST_SCOPES, each, context);
}

static const char *folder_of(Dwarf_Die *unit)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute)) ?: ".";
}

static bool can_go_up(const struct buffer *path, size_t last)
{
	return path->size > last &&
	       (path->size - last != 2 || memcmp(path->data + last, "..", 2) != 0);
}

static void path_append(struct buffer *path, const char *more)
{
	if (!path->size && *more == '/')
		buffer_putc(path, '/');
	for (size_t length; *more; more += length + (more[length] == '/')) {
		const char *slash = path->size ? memrchr(path->data, '/', path->size) : NULL;
		size_t last = slash ? slash + 1 - path->data : 0;

		length = strcspn(more, "/");
		if (!length || (length == 1 && *more == '.'))
			continue;
		if (length == 2 && !memcmp(more, "..", 2) && can_go_up(path, last))
			path->size = last > 1 ? last - 1 : last;
		else
			buffer_printf(path, "%s%.*s", path->size > last ? "/" : "", (int)length,
				      more);
	}
}

/* libdw puts the unit's folder before some names itself, and that folder may be relative too. */
const char *debug_whole_path(struct debug_file *file, Dwarf_Die *unit, const char *name)
{
	if (!name)
		return NULL;

	const char *folder = folder_of(unit), *rest = text_behind(name, folder);
	AUTO_BUFFER path = { 0 };

	if (*name != '/' && (!rest || *rest != '/'))
		path_append(&path, folder);
	path_append(&path, name);
	return name_pool_intern(&file->names, buffer_text(&path));
}

/* What follows a folder of that length in a path, or NULL. */
static const char *path_below(const char *path, const char *folder, size_t length)
{
	return length && !strncmp(path, folder, length) && path[length] == '/' ? path + length + 1 :
										 NULL;
}

/* Older kernels compile an outside module in their own folder, and newer ones in the module's. */
const char *debug_shown_path(struct debug_file *file, Dwarf_Die *unit, const char *name)
{
	const char *whole = debug_whole_path(file, unit, name);
	const char *root = file->kernel ? file->kernel->source_root : NULL;
	AUTO_BUFFER folder = { 0 };

	if (!whole)
		return NULL;
	if (root && *root && text_behind(whole, root))
		return text_behind(whole, root);
	path_append(&folder, folder_of(unit));

	const char *shown = path_below(whole, folder.data, folder.size);
	const char *own = debug_whole_path(file, unit, dwarf_diename(unit)) ?: "";

	if (!shown && file->elf->is_module && *own == '/')
		shown = path_below(whole, own, strrchr(own, '/') - own);
	return shown ?: whole;
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned int name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word number;

	return dwarf_formudata(dwarf_attr(die, name, &attribute), &number) ? 0 : number;
}

/* dwarf_decl_file() of older libdws takes the file 0 of DWARF 5, which clang uses, for none. */
static const char *file_named_by(Dwarf_Attribute *attribute, Dwarf_Die *unit)
{
	Dwarf_Files *files;
	Dwarf_Word index;

	if (dwarf_formudata(attribute, &index) ||
	    !dwarf_cu_die(attribute->cu, unit, NULL, NULL, NULL, NULL, NULL, NULL) ||
	    dwarf_getsrcfiles(unit, &files, NULL))
		return NULL;
	return dwarf_filesrc(files, index, NULL, NULL);
}

const char *debug_defining_file(Dwarf_Die *function)
{
	Dwarf_Attribute attribute;
	Dwarf_Die unit;

	return file_named_by(dwarf_attr_integrate(function, DW_AT_decl_file, &attribute), &unit);
}

void debug_call_site(struct debug_file *file, Dwarf_Die *call, struct source_line *out)
{
	Dwarf_Attribute attribute;
	Dwarf_Die unit;
	const char *name = file_named_by(dwarf_attr(call, DW_AT_call_file, &attribute), &unit);

	out->file = debug_shown_path(file, &unit, name) ?: "?";
	out->line = number_of(call, DW_AT_call_line);
}

static struct source_lines *find_lines(struct debug_file *file, Dwarf_Addr address)
{
	struct debug_scopes scopes;
	Dwarf_Line *row = debug_file_scopes(file, address, &scopes) ?
				  dwarf_getsrc_die(&scopes.unit, address) :
				  NULL;
	const char *name =
		row ? debug_shown_path(file, &scopes.unit, dwarf_linesrc(row, NULL, NULL)) : NULL;
	size_t count = MAX(scopes.count, 1);
	struct source_lines *lines =
		name ? allocate(1, sizeof(*lines) + count * sizeof(lines->items[0])) : NULL;
	int number = 0;

	if (!lines)
		return NULL;
	dwarf_lineno(row, &number);
	lines->count = count;
	lines->items[0] = (struct source_line){ .file = name, .line = number };
	for (size_t i = 0; i < scopes.count; i++) {
		Dwarf_Die *die = &scopes.dies[count - 1 - i];

		lines->items[i].function = dwarf_diename(die);
		if (i + 1 < count)
			debug_call_site(file, die, &lines->items[i + 1]);
	}
	return lines;
}

struct source_lines **debug_file_answer(struct debug_file *file, Dwarf_Addr address,
					const char *question, bool *is_known)
{
	struct {
		Dwarf_Addr address;
		char question[24];
	} key = { .address = address };
	size_t known = file->answers.entries.count;

	snprintf(key.question, sizeof(key.question), "%s", question);

	struct source_lines **answer =
		(struct source_lines **)map_get(&file->answers, &key, sizeof(key));

	*is_known = file->answers.entries.count == known;
	return answer;
}

const struct source_lines *debug_file_lines(struct debug_file *file, Dwarf_Addr address)
{
	bool is_known;
	struct source_lines **answer = debug_file_answer(file, address, "", &is_known);

	if (answer && !is_known)
		*answer = find_lines(file, address);
	return answer ? *answer : NULL;
}

static void find_source_root(struct debug_file *file, Dwarf_Addr landmark)
{
	Dwarf_Die unit;
	const char *path = ranges_find(&file->units, landmark, &unit) ?
				   debug_whole_path(file, &unit, dwarf_diename(&unit)) :
				   NULL;
	const char *tail =
		path ? path + strlen(path) - MIN(strlen(path), strlen(LANDMARK_FILE)) : "";
	AUTO_FREE char *root = !strcmp(tail, LANDMARK_FILE) ? strndup(path, tail - path) : NULL;

	file->source_root = root ? name_pool_intern(&file->names, root) : NULL;
}

/* All of the kernel moves as one. */
static void span_kernel(struct debug_file *file, Dwfl_Module *module, Dwarf_Addr bias)
{
	int count = dwfl_module_getsymtab(module);

	for (int i = 1; i < count; i++) {
		GElf_Addr address;
		GElf_Sym symbol;
		const char *name =
			dwfl_module_getsym_info(module, i, &symbol, &address, NULL, NULL, NULL) ?:
												  "";

		address -= bias;
		if (!strcmp(name, LANDMARK))
			find_source_root(file, address);
		else if (!strcmp(name, KERNEL_ANCHOR) &&
			 vector_push(&file->spans,
				     (struct debug_span){ address - IMAGE_MAX_SIZE,
							  2 * IMAGE_MAX_SIZE, address, name }))
			return;
	}
}

static void span_section(struct debug_file *file, Dwfl_Module *module, int index, Dwarf_Addr bias)
{
	GElf_Word section;
	GElf_Addr address;
	GElf_Shdr header;
	GElf_Sym symbol;
	Elf *elf;
	const char *name =
		dwfl_module_getsym_info(module, index, &symbol, &address, &section, &elf, NULL);

	if (!name || GELF_ST_TYPE(symbol.st_info) != STT_FUNC ||
	    !gelf_getshdr(elf_getscn(elf, section), &header))
		return;

	struct debug_span span = { address - bias - symbol.st_value, header.sh_size, address - bias,
				   name };

	for (size_t i = 0; i < file->spans.count; i++)
		if (file->spans.items[i].start == span.start)
			return;
	if (span.size && vector_push(&file->spans, span))
		return;
}

/* The guest has placed each of a module's sections by itself. */
static void span_module(struct debug_file *file, Dwfl_Module *module, Dwarf_Addr bias)
{
	struct map indexes = { .value_size = sizeof(int) }; /* -1 for a name that is shared */
	int count = dwfl_module_getsymtab(module);

	for (int i = 1; i < count; i++) {
		const char *name = dwfl_module_getsym(module, i, &(GElf_Sym){ 0 }, NULL) ?: "";
		int *index = map_get(&indexes, name, strlen(name));

		if (index)
			*index = *index ? -1 : i;
	}
	for (size_t i = 0; i < indexes.entries.count; i++)
		if (*(int *)map_value(&indexes, i) > 0)
			span_section(file, module, *(int *)map_value(&indexes, i), bias);
	map_free(&indexes);
}

Dwarf_Addr debug_file_address(const struct debug_file *file, const struct symbol_table *symbols,
			      gva_t address)
{
	for (size_t i = 0; i < file->spans.count; i++) {
		const struct debug_span *span = &file->spans.items[i];
		const struct symbol_entry *anchor = symbol_table_find(symbols, span->anchor_name);
		Dwarf_Addr own = anchor ? address - anchor->address + span->anchor : 0;

		if (anchor && own - span->start < span->size)
			return own;
	}
	return 0;
}

gva_t debug_guest_address(const struct debug_file *file, const struct symbol_table *symbols,
			  Dwarf_Addr address)
{
	for (size_t i = 0; i < file->spans.count; i++) {
		const struct debug_span *span = &file->spans.items[i];
		const struct symbol_entry *anchor =
			address - span->start < span->size ?
				symbol_table_find(symbols, span->anchor_name) :
				NULL;

		if (anchor)
			return address - span->anchor + anchor->address;
	}
	return 0;
}

static int load(struct debug_file *file)
{
	static const Dwfl_Callbacks callbacks = {
		.find_debuginfo = find_nothing,
		.section_address = dwfl_offline_section_address,
	};
	int fd = fcntl(file->elf->fd, F_DUPFD_CLOEXEC, 0);
	Dwarf_Addr bias;

	file->session = dwfl_begin(&callbacks);

	Dwfl_Module *module = fd < 0 ? NULL : dwfl_report_offline(file->session, "", "", fd);

	if (!module || dwfl_report_end(file->session, NULL, NULL) ||
	    !(file->dwarf = dwfl_module_getdwarf(module, &bias)))
		return error_set("libdw says: %s", dwfl_errmsg(-1));
	index_units(file);
	(file->elf->is_module ? span_module : span_kernel)(file, module, bias);
	return file->spans.count ? 0 : error_set("it has no symbols of code");
}

struct debug_file *debug_file_open(const struct debug_elf *elf, const struct debug_file *kernel)
{
	struct debug_file *file = allocate(1, sizeof(*file));

	if (!file)
		return NULL;
	file->elf = elf;
	file->kernel = elf->is_module ? kernel : file;
	file->functions.value_size = sizeof(struct debug_ranges);
	file->answers.value_size = sizeof(struct source_lines *);
	if (!load(file))
		return file;
	debug_file_close(file);
	error_context("cannot read the DWARF of %s", elf->path);
	return NULL;
}

void debug_file_close(struct debug_file *file)
{
	if (!file)
		return;
	for (size_t i = 0; i < file->answers.entries.count; i++)
		free(*(struct source_lines **)map_value(&file->answers, i));
	for (size_t i = 0; i < file->functions.entries.count; i++)
		free(((struct debug_ranges *)map_value(&file->functions, i))->list.items);
	map_free(&file->answers);
	map_free(&file->functions);
	name_pool_free(&file->names);
	free(file->units.list.items);
	free(file->spans.items);
	dwfl_end(file->session);
	free(file);
}
