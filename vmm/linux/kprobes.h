/* Where the guest's kernel can take a kprobe. */
#pragma once

#include "vmm/linux/symbols.h"

/*
 * Refuses an address in `function` that is blacklisted, in the middle of an instruction, or inside
 * an atomic sequence. What cannot be told from outside passes: the kernel checks again.
 */
int kprobes_check(const struct kernel *kernel, const struct symbol *function, gva_t address);
