/* The core kernel's types, from its image or from a file. */
#pragma once

#include "vmm/linux/memory.h"

/* `path` may be NULL. A file is checked against the guest, and kept in `kernel->types_file`. */
int core_types_load(struct kernel *kernel, const char *path);
