/* Finds a kernel in a machine. */
#pragma once

#include "vmm/linux/symbol_set.h"

/*
 * From the registers of `count` vCPUs, fills in a space that has only its machine, and the core's
 * symbols. Fails with ERROR_NOT_FOUND if none of them runs Linux.
 */
int locate_kernel(struct space *space, struct symbol_set *symbols,
		  const struct vcpu_registers *registers, size_t count);
