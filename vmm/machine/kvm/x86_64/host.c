#include "vmm/machine/kvm/host.h"

#include <cpuid.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/devices.h"
#include "vmm/machine/kvm/ioctl.h"
#include "vmm/machine/kvm/x86_64/pc.h"

#define CPUID_VMX (1U << 5)
#define CPUID_SVM (1U << 2)
#define FIRST_VIRTIO_PIN 5

_Static_assert(FIRST_VIRTIO_PIN + DEVICES_MAX_VIRTIO <= PC_IO_APIC_PINS, "every device has a pin");

const struct host_layout host_layout = {
	.arch = &arch_x86_64,
	/* Otherwise a reboot goes through real mode, and a report could not show its stack. */
	.arguments = "console=ttyS0 reboot=acpi",
	.max_cpus = 255, /* beyond that, APIC ids need interrupt remapping */
	.ram_base = 0,
	.low_ram_limit = 3ULL << 30,
	.high_ram_base = 4ULL << 30,
	.virtio_base = 0xd0000000,
	.pci_window = 0xc0000000,
	.virtio_irq = FIRST_VIRTIO_PIN,
	.serial_irq = 4,
};

int host_vm_type(int kvm, uint64_t ram_end)
{
	unsigned int sizes, ebx, ecx, edx;

	if (__get_cpuid(0x80000008, &sizes, &ebx, &ecx, &edx) && (ram_end - 1) >> (sizes & 0x3f))
		return error_of(ERROR_UNSUPPORTED, "this host's CPU cannot address that much RAM");
	return 0;
}

static bool cpu_virtualises(void)
{
	unsigned int eax, ebx, ecx, edx;

	if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & CPUID_VMX))
		return true;
	return __get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && (ecx & CPUID_SVM);
}

/* PVM serves /dev/kvm in software, and runs only kernels that were built for it. */
static bool served_by_pvm(void)
{
	return !access("/sys/module/kvm_pvm", F_OK) && access("/sys/module/kvm_intel", F_OK) &&
	       access("/sys/module/kvm_amd", F_OK);
}

int host_probe(int kvm)
{
	if (served_by_pvm())
		return error_of(ERROR_UNSUPPORTED,
				"/dev/kvm is PVM here, which cannot run a stock kernel");
	if (!cpu_virtualises())
		return error_of(
			ERROR_UNSUPPORTED,
			"/dev/kvm cannot run a stock kernel: the CPU has neither VMX nor SVM");
	if (KVM_REQUIRE(kvm, KVM_CAP_IRQCHIP) || KVM_REQUIRE(kvm, KVM_CAP_EXT_CPUID))
		return -1;
	return KVM_REQUIRE(kvm, KVM_CAP_SET_TSS_ADDR);
}
