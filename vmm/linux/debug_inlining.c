#include "vmm/linux/debug_inlining.h"

#include <dwarf.h>

#define MOST_NAMED 3
#define MOST_ORIGINS 8

struct copies {
	struct debug_file *file;
	Dwarf_Off origin;
	Dwarf_Die host; /* the function that is being searched */
	struct buffer *out;
	size_t count;
};

/* What all copies of a function refer to. */
static Dwarf_Off origin_of(Dwarf_Die die)
{
	Dwarf_Attribute attribute;

	for (size_t i = 0; i < MOST_ORIGINS; i++)
		if (!dwarf_formref_die(dwarf_attr(&die, DW_AT_abstract_origin, &attribute), &die))
			break;
	return dwarf_dieoffset(&die);
}

static bool has_code(Dwarf_Die *die)
{
	return dwarf_hasattr(die, DW_AT_low_pc) || dwarf_hasattr(die, DW_AT_ranges);
}

static void note_call(void *context, Dwarf_Die *call)
{
	struct copies *copies = context;
	struct source_line site;

	if (origin_of(*call) != copies->origin || !has_code(call) || copies->count++ >= MOST_NAMED)
		return;
	debug_call_site(copies->file, call, &site);
	buffer_printf(copies->out, "%s in %s at %s:%u", copies->count > 1 ? "," : "is also inlined",
		      dwarf_diename(&copies->host) ?: "?", site.file, site.line);
}

/* A function that the compiler has split is inlined in its own parts, which says nothing. */
static void search_unit(struct copies *copies, Dwarf_Die *unit)
{
	Dwarf_Die *host = &copies->host;

	for (int end = dwarf_child(unit, host); !end; end = dwarf_siblingof(host, host))
		if (dwarf_tag(host) == DW_TAG_subprogram && has_code(host) &&
		    origin_of(*host) != copies->origin)
			debug_each_inlined(host, note_call, copies);
	if (copies->count > MOST_NAMED)
		buffer_printf(copies->out, " and in %zu more places", copies->count - MOST_NAMED);
}

bool debug_describe_inlining(struct debug_file *file, Dwarf_Addr address, struct buffer *out)
{
	struct debug_scopes scopes;

	if (!debug_file_scopes(file, address, &scopes) || !scopes.count)
		return false;

	Dwarf_Die *function = &scopes.dies[0];
	struct copies copies = { file, origin_of(*function), .out = out };
	const char *source =
		debug_shown_path(file, &scopes.unit, debug_defining_file(function)) ?: "";

	if (copies.origin != dwarf_dieoffset(function))
		search_unit(&copies, &scopes.unit);
	/* To search all units would take minutes. */
	if (strcmp(strrchr(source, '.') ?: "", ".h") != 0)
		return copies.count;
	buffer_printf(out, "%sis defined in %s, so any other file may have inlined it",
		      copies.count ? ", and " : "", source);
	return true;
}
