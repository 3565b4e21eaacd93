/* Finds a kernel in a machine. */
#pragma once

#include "vmm/linux/symbol_set.h"

#define LOCATE_NO_SYMBOLS 1

/*
 * From the registers of `count` vCPUs, fills in a space that has only its machine, and the core's
 * symbols. Fails with ERROR_NOT_FOUND if none of them runs Linux. Returns LOCATE_NO_SYMBOLS,
 * and sets no error, for a kernel without kallsyms.
 */
int locate_kernel(struct space *space, struct symbol_set *symbols,
		  const struct vcpu_registers *registers, size_t count);
