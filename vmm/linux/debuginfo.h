/*
 * Source lines, from the DWARF of the kernel and of its modules. Without debuginfo, these cost next
 * to nothing. All are for the main thread, and their results last as long as the kernel.
 */
#pragma once

#include "vmm/base/buffer.h"
#include "vmm/linux/kernel.h"
#include "vmm/linux/source.h"

/* The line of an instruction, and then that of each inlined call which led there. Or NULL. */
const struct source_lines *debuginfo_lines(const struct kernel *kernel, gva_t address);

/* The same for the call before a frame that the kernel has logged, as "in name+0x1c/0x80 [module]".
 */
const struct source_lines *debuginfo_logged_lines(const struct kernel *kernel, const char *text);

/*
 * The lines on which the source of the function at `address` makes the error with that `name`, such
 * as EINVAL. NULL if there are none, or if the source is not at hand.
 */
const struct source_lines *debuginfo_error_lines(const struct kernel *kernel, gva_t address,
						 const char *name);

/* Appends "is also inlined in F at FILE:LINE" or the like, if that is so of this function. */
bool debuginfo_describe_inlining(const struct kernel *kernel, gva_t address, struct buffer *out);

/*
 * Calls `each` with the run-time address at which each copy of that source line begins: inlined
 * ones too, in the kernel and in the modules of the last refresh, but not in freed init code.
 * `file` matches by a suffix of whole path components. A result of `each` other than 0 ends the
 * search, and is returned. Fails with ERROR_NOT_FOUND, and a message that names the remedy, when
 * there is no debuginfo, no such file, or no code for that line.
 */
int debuginfo_each_address(struct kernel *kernel, const char *file, unsigned int line,
			   int (*each)(void *context, gva_t address), void *context);
