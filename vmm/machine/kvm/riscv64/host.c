#include "vmm/machine/kvm/host.h"

#include "vmm/base/error.h"
#include "vmm/machine/kvm/devicetree.h"
#include "vmm/machine/kvm/ioctl.h"
#include "vmm/machine/kvm/riscv64/plic.h"

const struct host_layout host_layout = {
	.arch = &arch_riscv64,
	.arguments = "console=ttyS0",
	.max_cpus = PLIC_MAX_HARTS,
	.ram_base = 0x80000000,
	.low_ram_limit = UINT64_MAX,
	.virtio_base = 0x0a000000,
	.pci_window = TREE_PCI_WINDOW,
	.virtio_irq = 2,
	.serial_irq = 1,
};

int host_probe(int kvm)
{
	return KVM_REQUIRE(kvm, KVM_CAP_ONE_REG);
}

int host_vm_type(int kvm, uint64_t ram_end)
{
	int bits = kvm_capability(kvm, KVM_CAP_VM_GPA_BITS);

	if (bits && (ram_end - 1) >> bits)
		return error_of(ERROR_UNSUPPORTED, "this host's KVM cannot address that much RAM");
	return 0;
}
