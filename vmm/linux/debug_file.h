/*
 * The DWARF of the kernel or of one module, through libdw. Addresses here are the file's own: those
 * of the link, or those that libdw has made up for a module's sections.
 */
#pragma once

#include <elfutils/libdwfl.h>

#include "vmm/linux/debug_elf.h"
#include "vmm/linux/source.h"
#include "vmm/linux/symbol_table.h"

#define DEBUG_MOST_SCOPES 48

struct debug_range {
	Dwarf_Addr start, end;
	Dwarf_Die die;
};

struct debug_ranges {
	VECTOR(struct debug_range) list; /* sorted */
};

/* Code that is loaded in one piece, and a symbol in it that no other one is named as. */
struct debug_span {
	Dwarf_Addr start, size, anchor;
	const char *anchor_name;
};

struct debug_file {
	const struct debug_elf *elf;
	const struct debug_file *kernel; /* itself, or else the kernel's file or NULL */
	Dwfl *session;
	Dwarf *dwarf;
	VECTOR(struct debug_span) spans;
	struct debug_ranges units;
	struct map functions; /* of each unit, by its offset: struct debug_ranges */
	const char *source_root; /* of the kernel, with its last slash; or NULL */
	struct name_pool names;
	struct map answers; /* struct source_lines *, which may be NULL */
};

/* An address's function, and then the calls inlined there, from the outermost on. */
struct debug_scopes {
	Dwarf_Die unit;
	Dwarf_Die dies[DEBUG_MOST_SCOPES];
	size_t count; /* 0 in assembly */
};

/* Both `elf` and `kernel` must outlast it. */
struct debug_file *debug_file_open(const struct debug_elf *elf, const struct debug_file *kernel);
void debug_file_close(struct debug_file *file);

/* Between its addresses and the guest's, by the guest's `symbols` of the same code. 0 for none. */
Dwarf_Addr debug_file_address(const struct debug_file *file, const struct symbol_table *symbols,
			      gva_t address);
gva_t debug_guest_address(const struct debug_file *file, const struct symbol_table *symbols,
			  Dwarf_Addr address);

bool debug_file_scopes(struct debug_file *file, Dwarf_Addr address, struct debug_scopes *out);

/* A name of one of the unit's source files: whole, without "." and ".."; and as we show it. */
const char *debug_whole_path(struct debug_file *file, Dwarf_Die *unit, const char *name);
const char *debug_shown_path(struct debug_file *file, Dwarf_Die *unit, const char *name);

/* The name of the file in which a function is defined, or NULL. */
const char *debug_defining_file(Dwarf_Die *function);

/* Where an inlined call is written. Leaves `function` alone. */
void debug_call_site(struct debug_file *file, Dwarf_Die *call, struct source_line *out);

/* Calls `each` for every call that is inlined in `scope`, however deeply. */
void debug_each_inlined(Dwarf_Die *scope, void (*each)(void *context, Dwarf_Die *call),
			void *context);

/* The place for the answer to a question about an address, and whether it was asked before. */
struct source_lines **debug_file_answer(struct debug_file *file, Dwarf_Addr address,
					const char *question, bool *is_known);

/* The line of an address, and then that of each inlined call which led there. NULL for none. */
const struct source_lines *debug_file_lines(struct debug_file *file, Dwarf_Addr address);
