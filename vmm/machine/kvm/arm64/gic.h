/* The interrupt controller, which KVM emulates: a GICv3, or a GICv2 where the host has no other. */
#pragma once

#include "vmm/machine/kvm/devicetree.h"
#include "vmm/machine/kvm/irqchip.h"
#include "vmm/machine/kvm/vm.h"

#define GIC_SHARED 0
#define GIC_PRIVATE 1
#define GIC_LEVEL_HIGH 4

struct irqchip {
	const struct vm *vm;
	int version;
};

/* Once every vCPU exists. */
int gic_create(struct irqchip *chip, const struct vm *vm);
void gic_describe(const struct irqchip *chip, struct tree *tree);
