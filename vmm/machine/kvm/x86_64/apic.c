#include "vmm/machine/kvm/x86_64/apic.h"

#include <sys/ioctl.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/ioctl.h"
#include "vmm/machine/kvm/x86_64/pc.h"

/* A guest on reduced ACPI never masks the old PICs, so no line may lead to them. */
static int route_interrupts(const struct vm *vm)
{
	AUTO_FREE struct kvm_irq_routing *routing =
		allocate(1, sizeof(*routing) + PC_IO_APIC_PINS * sizeof(routing->entries[0]));

	if (!routing)
		return -1;
	for (; routing->nr < PC_IO_APIC_PINS; routing->nr++)
		routing->entries[routing->nr] = (struct kvm_irq_routing_entry){
			.gsi = routing->nr,
			.type = KVM_IRQ_ROUTING_IRQCHIP,
			.u.irqchip = { KVM_IRQCHIP_IOAPIC, routing->nr },
		};
	return KVM_IOCTL(vm->fd, KVM_SET_GSI_ROUTING, routing);
}

int apic_create(struct irqchip *chip, const struct vm *vm)
{
	chip->vm = vm;
	return KVM_IOCTL(vm->fd, KVM_CREATE_IRQCHIP, 0) ?: route_interrupts(vm);
}

void irqchip_set(struct irqchip *chip, unsigned int number, bool level)
{
	ioctl(chip->vm->fd, KVM_IRQ_LINE, &(struct kvm_irq_level){ .irq = number, .level = level });
}
