/* Where the source of a function makes an error number. */
#pragma once

#include "vmm/linux/debug_file.h"

/*
 * The lines that have "-" and `name`, such as EINVAL, other than to compare with it: in the
 * function at `address` and in what is inlined there. NULL if there are none, or if the source is
 * not at hand or is newer than the build.
 */
const struct source_lines *debug_error_lines(struct debug_file *file, Dwarf_Addr address,
					     const char *name);
