#include "vmm/machine/kvm/host.h"

#include "vmm/base/error.h"
#include "vmm/machine/kvm/devicetree.h"
#include "vmm/machine/kvm/ioctl.h"

#define MIN_ADDRESS_BITS 32
#define DEFAULT_ADDRESS_BITS 40

const struct host_layout host_layout = {
	.arch = &arch_arm64,
	.arguments = "console=ttyS0",
	.max_cpus = 512,
	.ram_base = 0x40000000,
	.low_ram_limit = UINT64_MAX,
	.virtio_base = 0x0a000000,
	.pci_window = TREE_PCI_WINDOW,
	.virtio_irq = 1,
	.serial_irq = 0,
};

int host_probe(int kvm)
{
	if (KVM_REQUIRE(kvm, KVM_CAP_ARM_PSCI_0_2) || KVM_REQUIRE(kvm, KVM_CAP_IRQCHIP))
		return -1;
	return KVM_REQUIRE(kvm, KVM_CAP_DEVICE_CTRL);
}

int host_vm_type(int kvm, uint64_t ram_end)
{
	int limit = kvm_capability(kvm, KVM_CAP_ARM_VM_IPA_SIZE);
	int bits = MAX(64 - __builtin_clzll(ram_end - 1), MIN_ADDRESS_BITS);

	if (bits > (limit ?: DEFAULT_ADDRESS_BITS))
		return error_of(ERROR_UNSUPPORTED, "this host's KVM cannot address that much RAM");
	return limit ? KVM_VM_TYPE_ARM_IPA_SIZE(MAX(bits, MIN(limit, DEFAULT_ADDRESS_BITS))) : 0;
}
