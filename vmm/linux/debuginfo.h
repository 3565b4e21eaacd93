/* Source lines, from the DWARF of the kernel and of its modules. For the main thread. */
#pragma once

#include "vmm/linux/kernel.h"

/*
 * Calls `each` with the run-time address at which each copy of that source line begins: inlined
 * ones too, in the kernel and in the modules of the last refresh, but not in freed init code. `file`
 * matches by a suffix of whole path components. A result of `each` other than 0 ends the search,
 * and is returned. Fails with ERROR_NOT_FOUND, and a message that names the remedy, when there is no
 * debuginfo, no such file, or no code for that line.
 */
int debuginfo_each_address(struct kernel *kernel, const char *file, unsigned int line,
			   int (*each)(void *context, gva_t address), void *context);
