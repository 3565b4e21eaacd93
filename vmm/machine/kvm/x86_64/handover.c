#include "vmm/machine/kvm/x86_64/handover.h"

#include <asm/processor-flags.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/ioctl.h"
#include "vmm/machine/kvm/x86_64/pc.h"

#define GDT_BASE 0x1000
#define E820_USABLE 1
#define E820_RESERVED 2

#define CODE_SELECTOR 0x10
#define DATA_SELECTOR 0x18
#define TYPE_CODE 0xb
#define TYPE_DATA 0x3
#define FLAT_DESCRIPTOR(type) (0x00cf90000000ffffULL | (uint64_t)(type) << 40)

static struct boot_e820_entry range(uint64_t start, uint64_t end, uint32_t type)
{
	return (struct boot_e820_entry){ start, end - start, type };
}

size_t handover_memory_map(const struct guest_memory *memory, struct boot_e820_entry *out)
{
	size_t count = 0;

	out[count++] = range(0, PC_LOW_RAM_END, E820_USABLE);
	out[count++] = range(PC_ACPI_BASE, PC_HIGH_RAM_BASE, E820_RESERVED);
	out[count++] = range(PC_HIGH_RAM_BASE, memory->ranges[0].size, E820_USABLE);
	if (memory->count > 1)
		out[count++] =
			range(memory->ranges[1].start.value, guest_memory_end(memory), E820_USABLE);
	return count;
}

int handover_command_line(const struct vm *vm, const char *command_line, uint32_t longest)
{
	size_t length = strlen(command_line);

	if (length > MIN(longest, PC_LOW_RAM_END - COMMAND_LINE_BASE - 1))
		return error_of(ERROR_USAGE,
				"the kernel's command line has %zu bytes, and it takes at most %u",
				length, longest);
	return guest_memory_load(vm->memory, GPA(COMMAND_LINE_BASE), command_line, length + 1);
}

static struct kvm_segment flat_segment(uint16_t selector, uint8_t type)
{
	return (struct kvm_segment){ .limit = UINT32_MAX,
				     .selector = selector,
				     .type = type,
				     .present = 1,
				     .db = 1,
				     .s = 1,
				     .g = 1 };
}

int handover_enter(const struct vm *vm, uint32_t entry)
{
	static const uint64_t gdt[] = {
		[CODE_SELECTOR / 8] = FLAT_DESCRIPTOR(TYPE_CODE),
		[DATA_SELECTOR / 8] = FLAT_DESCRIPTOR(TYPE_DATA),
	};
	struct kvm_regs general = { .rip = entry,
				    .rsi = PARAMETERS_BASE,
				    .rbx = PARAMETERS_BASE,
				    .rflags = X86_EFLAGS_FIXED };
	struct kvm_sregs system;
	int fd = vm->vcpus[0].fd;

	if (guest_memory_load(vm->memory, GPA(GDT_BASE), gdt, sizeof(gdt)) ||
	    KVM_IOCTL(fd, KVM_GET_SREGS, &system))
		return -1;
	system.gdt = (struct kvm_dtable){ .base = GDT_BASE, .limit = sizeof(gdt) - 1 };
	system.cs = flat_segment(CODE_SELECTOR, TYPE_CODE);
	system.ds = system.es = system.fs = system.gs = system.ss =
		flat_segment(DATA_SELECTOR, TYPE_DATA);
	system.cr0 = X86_CR0_PE | X86_CR0_ET;
	return KVM_IOCTL(fd, KVM_SET_SREGS, &system) ?: KVM_IOCTL(fd, KVM_SET_REGS, &general);
}
