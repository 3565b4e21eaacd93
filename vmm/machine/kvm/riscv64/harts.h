/* Tells the guest what its harts can do, from what KVM says of them. */
#pragma once

#include "vmm/machine/kvm/devicetree.h"
#include "vmm/machine/kvm/vm.h"

/* Of the hart's own interrupt controller. */
#define HART_PHANDLE(hart) (0x100 + (hart))

int harts_describe(const struct vm *vm, struct tree *tree);
