/* Boots a vmlinux at its PVH entry. */
#pragma once

#include "vmm/machine/kvm/vm.h"
#include "vmm/machine/launch.h"

int pvh_load(const struct vm *vm, const struct boot_files *files, const char *command_line);
