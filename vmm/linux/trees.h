/*
 * Looks up one index in the kernel's search trees, without their locks. A tree may be changing, so
 * the caller checks that what it gets is what it asked for.
 */
#pragma once

#include "vmm/linux/kernel.h"

/* In a struct maple_tree. Gives 0 in `out` for a gap, and false if the tree cannot be followed. */
bool maple_lookup(const struct kernel *kernel, gva_t tree, uint64_t index, gva_t *out);

/* The pointer at `index` of a struct xarray, or 0 if it holds none or cannot be followed. */
gva_t xarray_lookup(const struct kernel *kernel, gva_t array, uint64_t index);
