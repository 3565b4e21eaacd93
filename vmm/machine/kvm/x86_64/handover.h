/* What the two ways of booting a PC's kernel, bzImage and PVH, have in common. */
#pragma once

#include <asm/bootparam.h>

#include "vmm/machine/kvm/vm.h"

#define PARAMETERS_BASE 0x7000
#define COMMAND_LINE_BASE 0x20000
#define HANDOVER_MAX_RANGES 4

/* Returns the number of ranges. */
size_t handover_memory_map(const struct guest_memory *memory, struct boot_e820_entry *out);

int handover_command_line(const struct vm *vm, const char *command_line, uint32_t longest);

/* The first vCPU starts there in 32-bit mode, and finds PARAMETERS_BASE where either way has it. */
int handover_enter(const struct vm *vm, uint32_t entry);
