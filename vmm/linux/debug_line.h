/* From a line of source to its code. */
#pragma once

#include "vmm/linux/debug_file.h"

/* Set the first two, and zero the rest. One search may go through several files. */
struct line_search {
	const char *file; /* the last components of a path */
	unsigned int line;

	const char *seen_as; /* a file that matches, or NULL */
	unsigned int below, above; /* the nearest lines that have code, or 0 */
	VECTOR(Dwarf_Addr) addresses; /* where each copy begins; the caller frees it */
};

int debug_line_search(struct debug_file *file, struct line_search *search);
