/* An x86-64 host. KVM provides the APICs and the clocks; we add a few ports. */
#include <cpuid.h>
#include <string.h>
#include <sys/ioctl.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/x86_64/pc.h"

#define FIRST_VIRTIO_PIN 5
#define TSS_BASE 0xfffbd000UL /* three pages that older Intel CPUs need for real mode */

#define SLEEP_ENABLE (1U << 5)
#define KEYBOARD_PORT 0x64
#define KEYBOARD_RESET 0xfe
#define CHIPSET_RESET_PORT 0xcf9
#define CHIPSET_RESET (1U << 2)
#define PCI_ADDRESS_PORT 0xcf8
#define PCI_DATA_PORT 0xcfc
#define PCI_ADDRESS_ENABLE (1U << 31)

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

/* A guest on reduced ACPI never masks the old PICs, so no line may lead to them. */
static int route_interrupts(struct vm *vm)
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
	return VM_IOCTL(vm->fd, KVM_SET_GSI_ROUTING, routing);
}

int host_create(struct vm *vm)
{
	vm->host = allocate(1, sizeof(*vm->host) + vm->machine.cpus * sizeof(uint64_t));
	if (!vm->host || VM_IOCTL(vm->fd, KVM_SET_TSS_ADDR, TSS_BASE) ||
	    VM_IOCTL(vm->fd, KVM_CREATE_IRQCHIP, 0))
		return -1;
	return route_interrupts(vm);
}

/* With reboot=bios or reboot=efi, Linux jumps to the firmware's reset vector. */
static int write_reset_vector(struct vm *vm)
{
	extern const uint8_t reset_code[], reset_code_end[];

	__asm__(".pushsection .rodata\n"
		".code16\n"
		"reset_code:\n"
		"	mov %0, %%al\n"
		"	out %%al, %1\n"
		"	hlt\n"
		"reset_code_end:\n"
		".code64\n"
		".popsection" ::"i"(KEYBOARD_RESET),
		"i"(KEYBOARD_PORT));
	return vm_load(vm, GPA(PC_RESET_VECTOR), reset_code,
		       (uintptr_t)reset_code_end - (uintptr_t)reset_code);
}

int host_boot(struct vm *vm, const struct boot_files *files)
{
	if (cpus_set_up(vm) || bzimage_load(vm, files) || acpi_write(vm))
		return -1;
	return write_reset_vector(vm);
}

void host_set_irq(struct vm *vm, unsigned int number, bool level)
{
	ioctl(vm->fd, KVM_IRQ_LINE, &(struct kvm_irq_level){ .irq = number, .level = level });
}

int host_doorbell_way(const struct vm *vm)
{
	return EXO_DOORBELL_NATIVE;
}

bool host_recognise_doorbell(struct kvm_run *run, uint64_t *line)
{
	if (run->exit_reason != KVM_EXIT_IO || run->io.port != EXO_DOORBELL_PORT ||
	    run->io.direction != KVM_EXIT_IO_OUT || run->io.size != sizeof(uint32_t))
		return false;
	*line = 0;
	memcpy(line, (const uint8_t *)run + run->io.data_offset, sizeof(uint32_t));
	return true;
}

static void write_port(struct vm *vm, uint16_t port, uint8_t value)
{
	if (port == PC_SLEEP_CONTROL_PORT && value == (SLEEP_ENABLE | PC_SLEEP_TYPE_OFF << 2))
		vm_end(vm, MACHINE_POWERED_OFF);
	if ((port == PC_RESET_PORT && value == PC_RESET_VALUE) ||
	    (port == KEYBOARD_PORT && value == KEYBOARD_RESET) ||
	    (port == CHIPSET_RESET_PORT && (value & CHIPSET_RESET)))
		vm_end(vm, MACHINE_REBOOTING);
}

/* Says whether the port is one of PCI's. The address has a function in bits 8 to 23. */
static bool serve_pci_port(struct vm *vm, uint16_t port, bool write, uint8_t *data, size_t size)
{
	uint32_t address = vm->host->pci_address;
	uint64_t byte = (uint64_t)port - PCI_DATA_PORT;
	struct access access = { .size = size, .write = write };

	if (write)
		memcpy(&access.value, data, size);
	if (port == PCI_ADDRESS_PORT && size == sizeof(address)) {
		if (write)
			vm->host->pci_address = access.value;
		access.value = address;
	} else if (byte < sizeof(address) && address & PCI_ADDRESS_ENABLE) {
		access.offset =
			(address >> 8 & 0xffff) << PCI_FUNCTION_SHIFT | (address & 0xfc) | byte;
		pci_access_config(&vm->devices.bus, &access);
	} else {
		return false;
	}
	if (!write)
		memcpy(data, &access.value, size);
	return true;
}

/* The other ports that we have are one byte wide. The rest read as all ones. */
static void serve_port(struct vm *vm, uint16_t port, bool write, uint8_t *data, size_t size)
{
	struct access access = { (uint64_t)port - PC_SERIAL_PORT, write ? *data : 0, 1, write };

	if (serve_pci_port(vm, port, write, data, size))
		return;
	if (size == 1 && access.offset < SERIAL_WINDOW_SIZE) {
		serial_access(&vm->devices.serial, &access);
		*data = (uint8_t)access.value;
	} else if (!write) {
		memset(data, port == PC_SLEEP_STATUS_PORT ? 0 : UINT8_MAX, size);
	} else if (size == 1) {
		write_port(vm, port, *data);
	}
}

bool host_serve_exit(struct vcpu *vcpu)
{
	struct kvm_run *run = vcpu->run;

	/* A triple fault, which resets a PC. */
	if (run->exit_reason == KVM_EXIT_SHUTDOWN) {
		vm_end(vcpu->vm, MACHINE_REBOOTING);
		return true;
	}
	if (run->exit_reason != KVM_EXIT_IO)
		return false;
	for (size_t i = 0; i < run->io.count; i++)
		serve_port(vcpu->vm, run->io.port, run->io.direction == KVM_EXIT_IO_OUT,
			   (uint8_t *)run + run->io.data_offset + i * run->io.size, run->io.size);
	return true;
}

bool host_access(struct vm *vm, struct access *access)
{
	return false;
}
