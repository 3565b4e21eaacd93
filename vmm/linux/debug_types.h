/* DWARF becomes BTF on the way in: pahole converts it, and the user's cache keeps the result. */
#pragma once

#include "vmm/linux/btf.h"
#include "vmm/linux/debug_search.h"

/* `base` is the kernel's types for a module, and NULL for the kernel. The caller frees the result.
 */
struct types *debug_types_load(struct debug_search *search, const struct debug_elf *elf,
			       const struct types *base);
