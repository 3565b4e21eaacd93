/* The registers that lead to a guest's kernel, from QEMU's monitor, which needs no stop for it. */
#pragma once

#include "vmm/machine/machine.h"

int qemu_glance(struct machine *machine, struct vcpu_registers *out);
