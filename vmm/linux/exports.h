/* For a kernel that lists no data symbols: the variables that it exports to modules. */
#pragma once

#include "vmm/linux/symbol_set.h"

/* Adds them to the unlisted symbols. */
int exports_read(const struct space *space, struct symbol_set *symbols);
