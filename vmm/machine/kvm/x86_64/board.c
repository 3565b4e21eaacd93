/* An x86-64 guest's board. KVM provides the APICs and the clocks; we add a few ports. */
#include "vmm/machine/kvm/board.h"

#include <elf.h>
#include <string.h>
#include <sys/ioctl.h>

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"
#include "vmm/machine/kvm/ioctl.h"
#include "vmm/machine/kvm/x86_64/acpi.h"
#include "vmm/machine/kvm/x86_64/apic.h"
#include "vmm/machine/kvm/x86_64/bzimage.h"
#include "vmm/machine/kvm/x86_64/pc.h"
#include "vmm/machine/kvm/x86_64/pvh.h"

#define TSS_BASE 0xfffbd000UL /* three pages that older Intel CPUs need for real mode */

#define SLEEP_ENABLE (1U << 5)
#define KEYBOARD_PORT 0x64
#define KEYBOARD_RESET 0xfe
#define CHIPSET_RESET_PORT 0xcf9
#define CHIPSET_RESET (1U << 2)
#define PCI_ADDRESS_PORT 0xcf8
#define PCI_DATA_PORT 0xcfc
#define PCI_ADDRESS_ENABLE (1U << 31)

struct board {
	const struct vm *vm;
	struct devices *devices;
	struct irqchip apic;
	_Atomic uint32_t pci_address;
};

struct board *board_create(const struct vm *vm, struct devices *devices)
{
	struct board *board = allocate(1, sizeof(*board));

	if (!board)
		return NULL;
	board->vm = vm;
	board->devices = devices;
	if (KVM_IOCTL(vm->fd, KVM_SET_TSS_ADDR, TSS_BASE) || apic_create(&board->apic, vm)) {
		free(board);
		return NULL;
	}
	return board;
}

/* With reboot=bios or reboot=efi, Linux jumps to the firmware's reset vector. */
static int write_reset_vector(const struct vm *vm)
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
	return guest_memory_load(vm->memory, GPA(PC_RESET_VECTOR), reset_code,
				 (uintptr_t)reset_code_end - (uintptr_t)reset_code);
}

/* A kernel without kvmclock finds no timer to measure its TSC against, and would hang. */
static int add_tsc_rate(const struct vm *vm, struct buffer *command_line)
{
	int rate = ioctl(vm->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);

	if (rate <= 0)
		return error_errno("KVM does not tell the rate of the TSC");
	buffer_printf(command_line, "tsc_early_khz=%d ", rate);
	return 0;
}

int board_boot(struct board *board, const struct boot_files *files, const char *command_line)
{
	bool is_elf = !memcmp(files->kernel, ELFMAG, SELFMAG);
	AUTO_BUFFER line = { 0 };

	if (add_tsc_rate(board->vm, &line))
		return -1;
	buffer_puts(&line, command_line);
	if ((is_elf ? pvh_load : bzimage_load)(board->vm, files, buffer_text(&line)) ||
	    acpi_write(board->vm, board->devices))
		return -1;
	return write_reset_vector(board->vm);
}

struct irqchip *board_irqchip(struct board *board)
{
	return &board->apic;
}

int board_doorbell_way(const struct board *board)
{
	return EXO_DOORBELL_NATIVE;
}

bool board_recognise_doorbell(struct kvm_run *run, uint64_t *line)
{
	if (run->exit_reason != KVM_EXIT_IO || run->io.port != EXO_DOORBELL_PORT ||
	    run->io.direction != KVM_EXIT_IO_OUT || run->io.size != sizeof(uint32_t))
		return false;
	*line = 0;
	memcpy(line, (const uint8_t *)run + run->io.data_offset, sizeof(uint32_t));
	return true;
}

static void write_port(uint16_t port, uint8_t value, enum machine_state *state)
{
	if (port == PC_SLEEP_CONTROL_PORT && value == (SLEEP_ENABLE | PC_SLEEP_TYPE_OFF << 2))
		*state = MACHINE_POWERED_OFF;
	if ((port == PC_RESET_PORT && value == PC_RESET_VALUE) ||
	    (port == KEYBOARD_PORT && value == KEYBOARD_RESET) ||
	    (port == CHIPSET_RESET_PORT && (value & CHIPSET_RESET)))
		*state = MACHINE_REBOOTING;
}

/* Says whether the port is one of PCI's. The address has a function in bits 8 to 23. */
static bool serve_pci_port(struct board *board, uint16_t port, bool write, uint8_t *data,
			   size_t size)
{
	uint32_t address = board->pci_address;
	uint64_t byte = (uint64_t)port - PCI_DATA_PORT;
	struct access access = { .size = size, .write = write };

	if (write)
		memcpy(&access.value, data, size);
	if (port == PCI_ADDRESS_PORT && size == sizeof(address)) {
		if (write)
			board->pci_address = access.value;
		access.value = address;
	} else if (byte < sizeof(address) && address & PCI_ADDRESS_ENABLE) {
		access.offset =
			(address >> 8 & 0xffff) << PCI_FUNCTION_SHIFT | (address & 0xfc) | byte;
		pci_access_config(&board->devices->bus, &access);
	} else {
		return false;
	}
	if (!write)
		memcpy(data, &access.value, size);
	return true;
}

/* The other ports that we have are one byte wide. The rest read as all ones. */
static void serve_port(struct board *board, uint16_t port, bool write, uint8_t *data, size_t size,
		       enum machine_state *state)
{
	struct access access = { (uint64_t)port - PC_SERIAL_PORT, write ? *data : 0, 1, write };

	if (serve_pci_port(board, port, write, data, size))
		return;
	if (size == 1 && access.offset < SERIAL_WINDOW_SIZE) {
		serial_access(&board->devices->serial, &access);
		*data = (uint8_t)access.value;
	} else if (!write) {
		memset(data, port == PC_SLEEP_STATUS_PORT ? 0 : UINT8_MAX, size);
	} else if (size == 1) {
		write_port(port, *data, state);
	}
}

bool board_serve_exit(struct board *board, struct kvm_run *run, enum machine_state *state)
{
	/* A triple fault, which resets a PC. */
	if (run->exit_reason == KVM_EXIT_SHUTDOWN) {
		*state = MACHINE_REBOOTING;
		return true;
	}
	if (run->exit_reason != KVM_EXIT_IO)
		return false;
	for (size_t i = 0; i < run->io.count; i++)
		serve_port(board, run->io.port, run->io.direction == KVM_EXIT_IO_OUT,
			   (uint8_t *)run + run->io.data_offset + i * run->io.size, run->io.size,
			   state);
	return true;
}

bool board_access(struct board *board, struct access *access)
{
	return false;
}
