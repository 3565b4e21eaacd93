/* The I/O APIC and the local APICs, which KVM emulates. */
#pragma once

#include "vmm/machine/kvm/irqchip.h"
#include "vmm/machine/kvm/vm.h"

struct irqchip {
	const struct vm *vm;
};

/* Before any vCPU exists. */
int apic_create(struct irqchip *chip, const struct vm *vm);
