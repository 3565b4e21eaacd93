/* The boot protocol's 32-bit entry, which needs no page tables and leaves KASLR to the kernel. */
#pragma once

#include "vmm/machine/kvm/vm.h"
#include "vmm/machine/launch.h"

/* Loads a bzImage and points vCPU 0 at that entry. */
int bzimage_load(const struct vm *vm, const struct boot_files *files, const char *command_line);
