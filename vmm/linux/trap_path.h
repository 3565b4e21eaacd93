/* The memory that a CPU writes on its way into a trap, and which therefore must cause none. */
#pragma once

#include "vmm/linux/kernel.h"

/* Refuses an address in a stack, a thread_info or the kernel's per-CPU variables. */
int trap_path_check(const struct kernel *kernel, gva_t address);
