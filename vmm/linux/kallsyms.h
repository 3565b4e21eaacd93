/* Decodes the kernel's own table of symbols. */
#pragma once

#include "vmm/linux/space.h"
#include "vmm/linux/symbol_table.h"

/* Every token table holds these bytes: the ten digits, each a token of its own. */
extern const char kallsyms_digits[20];

/*
 * Decodes the tables around the digits at `digits`. Fails with ERROR_NOT_FOUND if they are not in a
 * token table, and with ERROR_UNSUPPORTED if the rest is not understood.
 */
int kallsyms_read(const struct space *space, gva_t digits, struct symbol_table *out);
