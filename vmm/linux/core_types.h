/* The core kernel's types, from a file of BTF, from its image, or else from its DWARF. */
#pragma once

#include "vmm/linux/memory.h"

/* A file of BTF is checked against the guest, and kept in `kernel->types_file`. */
int core_types_load(struct kernel *kernel);
