#include "vmm/machine/kvm/arm64/gic.h"

#include <sys/ioctl.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/kvm/ioctl.h"

#define DISTRIBUTOR_BASE 0x08000000
#define CPU_INTERFACES_BASE 0x10000000 /* v2's one interface, or v3's redistributors */
#define FIRST_SHARED 32
#define LINES 64

/* The kernel exports sizes in this unit, but not the unit. */
#ifndef SZ_64K
#define SZ_64K 0x10000
#endif

_Static_assert(FIRST_SHARED + 1 + DEVICES_MAX_VIRTIO <= LINES, "every device has a line");

static int set_attribute(int gic, uint32_t group, uint64_t attribute, const void *value)
{
	struct kvm_device_attr request = { .group = group,
					   .attr = attribute,
					   .addr = (uintptr_t)value };

	return KVM_IOCTL(gic, KVM_SET_DEVICE_ATTR, &request);
}

int gic_create(struct irqchip *chip, const struct vm *vm)
{
	struct kvm_create_device request = { .type = KVM_DEV_TYPE_ARM_VGIC_V3 };
	bool v3 = !ioctl(vm->fd, KVM_CREATE_DEVICE, &request);

	request.type = KVM_DEV_TYPE_ARM_VGIC_V2;
	if (!v3 && ioctl(vm->fd, KVM_CREATE_DEVICE, &request))
		return error_errno("this host's KVM offers neither a GICv3 nor a GICv2");

	/* The VM keeps the device. */
	AUTO_CLOSE gic = (int)request.fd;

	if (set_attribute(gic, KVM_DEV_ARM_VGIC_GRP_ADDR,
			  v3 ? KVM_VGIC_V3_ADDR_TYPE_DIST : KVM_VGIC_V2_ADDR_TYPE_DIST,
			  &(uint64_t){ DISTRIBUTOR_BASE }) ||
	    set_attribute(gic, KVM_DEV_ARM_VGIC_GRP_ADDR,
			  v3 ? KVM_VGIC_V3_ADDR_TYPE_REDIST : KVM_VGIC_V2_ADDR_TYPE_CPU,
			  &(uint64_t){ CPU_INTERFACES_BASE }) ||
	    set_attribute(gic, KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, &(uint32_t){ LINES }) ||
	    set_attribute(gic, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, NULL))
		return error_context("cannot set up the GIC");
	*chip = (struct irqchip){ vm, v3 ? 3 : 2 };
	return 0;
}

void gic_describe(const struct irqchip *chip, struct tree *tree)
{
	bool v3 = chip->version == 3;
	uint64_t distributor = v3 ? KVM_VGIC_V3_DIST_SIZE : KVM_VGIC_V2_DIST_SIZE;
	uint64_t interfaces =
		v3 ? (uint64_t)chip->vm->cpus * KVM_VGIC_V3_REDIST_SIZE : KVM_VGIC_V2_CPU_SIZE;

	tree_begin(tree, "interrupt-controller@%x", DISTRIBUTOR_BASE);
	tree_string(tree, "compatible", v3 ? "arm,gic-v3" : "arm,cortex-a15-gic");
	TREE_CELLS(tree, "reg", TREE_WIDE(DISTRIBUTOR_BASE), TREE_WIDE(distributor),
		   TREE_WIDE(CPU_INTERFACES_BASE), TREE_WIDE(interfaces));
	TREE_CELLS(tree, "#interrupt-cells", 3);
	TREE_CELLS(tree, "#address-cells", 0);
	tree_bytes(tree, "interrupt-controller", "", 0);
	TREE_CELLS(tree, "phandle", TREE_INTERRUPT_CONTROLLER);
	tree_end(tree);
}

void irqchip_set(struct irqchip *chip, unsigned int number, bool level)
{
	struct kvm_irq_level line = {
		.irq = KVM_ARM_IRQ_TYPE_SPI << KVM_ARM_IRQ_TYPE_SHIFT | (FIRST_SHARED + number),
		.level = level,
	};

	ioctl(chip->vm->fd, KVM_IRQ_LINE, &line);
}
