#include "vmm/linux/debug_line.h"

#include <dwarf.h>
#include <gelf.h>

#include "arch/boot.h"

/* In the 32-bit format, which is all that a kernel needs. */
#define TABLE_VERSION_AT 4
#define TABLE_HEADER_SIZE_AT 6
#define TABLE_HEADER_SIZE_AT_FROM_5 8

/* The best row so far, for one function or inlined call. */
struct copy {
	Dwarf_Addr address;
	int column;
	bool is_cold;
};

struct scan {
	struct debug_file *file;
	struct line_search *search;
	const char *name; /* without any folder */
	Elf_Data *tables, *strings;
	Dwarf_Die unit;
	struct map copies; /* by the offset of the DIE */
};

static Elf_Data *section_data(Elf *elf, const char *name)
{
	GElf_Shdr header;
	size_t names = 0;

	elf_getshdrstrndx(elf, &names);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) &&
		    !strcmp(elf_strptr(elf, names, header.sh_name) ?: "", name))
			return elf_getdata(section, NULL);
	return NULL;
}

static bool ends_with(const char *text, size_t length, const char *end)
{
	return length >= strlen(end) && !memcmp(text + length - strlen(end), end, strlen(end));
}

/*
 * libdw gives a unit's files only with all of its lines, and those of a whole kernel take seconds
 * and a gigabyte. So the table's header is searched for the name, and for any word that leads to
 * it.
 */
static bool may_have_file(struct scan *scan)
{
	Dwarf_Attribute attribute;
	Dwarf_Word at;

	if (dwarf_formudata(dwarf_attr(&scan->unit, DW_AT_stmt_list, &attribute), &at))
		return false;
	if (!scan->tables || !scan->tables->d_buf || at > scan->tables->d_size)
		return true;

	const uint8_t *table = (const uint8_t *)scan->tables->d_buf + at;
	size_t left = scan->tables->d_size - at;
	size_t size_at = boot_field(table, left, TABLE_VERSION_AT, 2) < 5 ?
				 TABLE_HEADER_SIZE_AT :
				 TABLE_HEADER_SIZE_AT_FROM_5;
	size_t size = MIN(left, size_at + 4 + boot_field(table, left, size_at, 4));

	if (boot_field(table, left, 0, 4) == UINT32_MAX ||
	    memmem(table, size, scan->name, strlen(scan->name) + 1))
		return true;
	for (size_t i = 0; scan->strings && scan->strings->d_buf && i < size; i++) {
		size_t offset = boot_field(table, size, i, 4), all = scan->strings->d_size;

		if (offset >= all)
			continue;

		const char *text = (const char *)scan->strings->d_buf + offset;

		if (ends_with(text, strnlen(text, all - offset), scan->name))
			return true;
	}
	return false;
}

static bool is_wanted_file(struct scan *scan, const char *name)
{
	const char *wanted = scan->search->file;

	if (!name || !ends_with(name, strlen(name), scan->name))
		return false;

	const char *whole = debug_whole_path(scan->file, &scan->unit, name) ?: "";
	size_t length = strlen(whole);

	return ends_with(whole, length, wanted) &&
	       (length == strlen(wanted) || whole[length - strlen(wanted) - 1] == '/');
}

/* Of the functions that a row may be a statement of, the likeliest so far. */
struct owner {
	struct scan *scan;
	Dwarf_Addr address;
	Dwarf_Die die;
	int line; /* of its definition; 0 while there is none */
	Dwarf_Addr distance;
};

static Dwarf_Addr distance_to(Dwarf_Die *die, Dwarf_Addr address)
{
	Dwarf_Addr least = UINT64_MAX, base, start, end;

	if (!dwarf_entrypc(die, &start))
		least = MAX(start, address) - MIN(start, address);
	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
		least = MIN(least, address < start ? start - address : address - MIN(end, address));
	return least;
}

/* A line belongs to the function that is defined last before it. */
static void consider(void *context, Dwarf_Die *die)
{
	struct owner *owner = context;
	int line;

	if (dwarf_decl_line(die, &line) || line < owner->line ||
	    line > (int)owner->scan->search->line ||
	    !is_wanted_file(owner->scan, debug_defining_file(die)))
		return;

	Dwarf_Addr distance = distance_to(die, owner->address);

	if (line > owner->line || distance <= owner->distance)
		*owner = (struct owner){ owner->scan, owner->address, *die, line, distance };
}

/*
 * A statement may begin at the same address as a call that is inlined in it. And one without code,
 * such as the end of a macro, may lie beside its own inlined call, where other paths pass too.
 */
static Dwarf_Off owner_of(struct scan *scan, struct debug_scopes *scopes, Dwarf_Addr address)
{
	struct owner owner = { scan, address, scopes->count ? scopes->dies[0] : scopes->unit, 0,
			       0 };

	for (size_t i = 0; i < scopes->count; i++)
		consider(&owner, &scopes->dies[i]);
	if (!owner.line && scopes->count)
		debug_each_inlined(&scopes->dies[0], consider, &owner);
	return dwarf_dieoffset(&owner.die);
}

/* A function begins in the first of its ranges. The others hold what is unlikely to run. */
static bool is_cold(struct debug_scopes *scopes, Dwarf_Addr address)
{
	Dwarf_Addr base, start, end;

	return scopes->count && dwarf_ranges(&scopes->dies[0], 0, &base, &start, &end) > 0 &&
	       (address < start || address >= end);
}

static int compare_copies(const struct copy *a, const struct copy *b)
{
	return order_of(a->column, b->column)		?:
		       order_of(a->is_cold, b->is_cold) ?:
							  order_of(a->address, b->address);
}

static int offer_row(struct scan *scan, Dwarf_Line *row)
{
	struct debug_scopes scopes;
	struct copy copy = { 0 };

	if (dwarf_lineaddr(row, &copy.address) || !copy.address ||
	    !debug_file_scopes(scan->file, copy.address, &scopes))
		return 0;
	dwarf_linecol(row, &copy.column);
	copy.is_cold = is_cold(&scopes, copy.address);

	Dwarf_Off owner = owner_of(scan, &scopes, copy.address);
	struct copy *best = map_get(&scan->copies, &owner, sizeof(owner));

	if (best && (!best->address || compare_copies(&copy, best) < 0))
		*best = copy;
	return best ? 0 : -1;
}

static bool begins_statement(Dwarf_Line *row)
{
	bool is_statement, is_end;

	return !dwarf_linebeginstatement(row, &is_statement) && is_statement &&
	       !dwarf_lineendsequence(row, &is_end) && !is_end;
}

static int scan_unit(struct scan *scan)
{
	struct line_search *search = scan->search;
	const char *last = NULL;
	bool is_wanted = false;
	Dwarf_Lines *rows;
	size_t count;

	if (!may_have_file(scan) || dwarf_getsrclines(&scan->unit, &rows, &count))
		return 0;
	for (size_t i = 0; i < count; i++) {
		Dwarf_Line *row = dwarf_onesrcline(rows, i);
		const char *name = dwarf_linesrc(row, NULL, NULL);
		int number;

		if (name != last)
			is_wanted = is_wanted_file(scan, last = name);
		if (!is_wanted || !begins_statement(row) || dwarf_lineno(row, &number))
			continue;

		unsigned int line = number;

		search->seen_as =
			search->seen_as ?: debug_shown_path(scan->file, &scan->unit, name);
		if (line < search->line)
			search->below = MAX(search->below, line);
		else if (line > search->line)
			search->above = MIN(search->above ?: line, line);
		else if (offer_row(scan, row))
			return -1;
	}
	return 0;
}

int debug_line_search(struct debug_file *file, struct line_search *search)
{
	struct scan scan = {
		.file = file,
		.search = search,
		.name = basename(search->file),
		.tables = section_data(dwarf_getelf(file->dwarf), ".debug_line"),
		.strings = section_data(dwarf_getelf(file->dwarf), ".debug_line_str"),
		.copies.value_size = sizeof(struct copy),
	};
	int result = 0;

	for (Dwarf_CU *unit = NULL;
	     !result && !dwarf_get_units(file->dwarf, unit, &unit, NULL, NULL, &scan.unit, NULL);)
		result = scan_unit(&scan);
	for (size_t i = 0; i < scan.copies.entries.count && !result; i++)
		result = vector_push(&search->addresses,
				     ((struct copy *)map_value(&scan.copies, i))->address);
	map_free(&scan.copies);
	return result;
}
