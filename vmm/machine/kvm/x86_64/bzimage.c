#include "vmm/machine/kvm/x86_64/bzimage.h"

#include <asm/bootparam.h>
#include <asm/processor-flags.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/ioctl.h"
#include "vmm/machine/kvm/x86_64/pc.h"

#define GDT_BASE 0x1000
#define PARAMETERS_BASE 0x7000
#define COMMAND_LINE_BASE 0x20000
#define SECTOR_SIZE 512
#define PAGE_SIZE 4096
#define OLDEST_PROTOCOL 0x020a /* the first that says how much room the kernel needs */
#define LOADER_UNREGISTERED 0xff
#define E820_USABLE 1
#define E820_RESERVED 2

#define CODE_SELECTOR 0x10
#define DATA_SELECTOR 0x18
#define TYPE_CODE 0xb
#define TYPE_DATA 0x3
#define FLAT_DESCRIPTOR(type) (0x00cf90000000ffffULL | (uint64_t)(type) << 40)

static void add_range(struct boot_params *parameters, uint64_t start, uint64_t end, uint32_t type)
{
	parameters->e820_table[parameters->e820_entries++] =
		(struct boot_e820_entry){ start, end - start, type };
}

static void describe_memory(const struct guest_memory *memory, struct boot_params *parameters)
{
	add_range(parameters, 0, PC_LOW_RAM_END, E820_USABLE);
	add_range(parameters, PC_ACPI_BASE, PC_HIGH_RAM_BASE, E820_RESERVED);
	add_range(parameters, PC_HIGH_RAM_BASE, memory->ranges[0].size, E820_USABLE);
	if (memory->count > 1)
		add_range(parameters, memory->ranges[1].start.value, guest_memory_end(memory),
			  E820_USABLE);
}

static int read_header(const struct boot_files *files, struct setup_header *header)
{
	size_t start = offsetof(struct boot_params, hdr);

	if (files->kernel_size < start + sizeof(*header))
		return error_of(ERROR_USAGE, "the kernel is too short for a bzImage");

	/* The jump at the header's start goes to its end. */
	size_t size = offsetof(struct setup_header, header) +
		      files->kernel[start + offsetof(struct setup_header, jump) + 1];

	memcpy(header, files->kernel + start, MIN(size, sizeof(*header)));
	if (header->version < OLDEST_PROTOCOL || header->pref_address < PC_HIGH_RAM_BASE ||
	    header->pref_address > UINT32_MAX)
		return error_of(ERROR_UNSUPPORTED,
				"the kernel's boot header is too old or damaged");
	return 0;
}

/* The kernel goes where it prefers, and the initrd as high as it may. */
static int load_files(const struct vm *vm, const struct boot_files *files,
		      struct setup_header *header)
{
	size_t setup_size = ((size_t)(header->setup_sects ?: 4) + 1) * SECTOR_SIZE;

	if (files->kernel_size <= setup_size)
		return error_of(ERROR_USAGE, "the kernel is truncated");

	size_t size = files->kernel_size - setup_size;
	uint64_t top = MIN(vm->memory->ranges[0].size, header->initrd_addr_max + 1ULL);
	uint64_t needed = header->pref_address + MAX(header->init_size, size) +
			  align_up(files->initrd_size, PAGE_SIZE);

	if (needed > vm->memory->ranges[0].size)
		return guest_memory_too_small(vm->memory, needed);
	if (needed > top)
		return error_of(ERROR_USAGE, "the initrd is larger than this kernel accepts");
	header->code32_start = (uint32_t)header->pref_address;
	header->ramdisk_size = (uint32_t)files->initrd_size;
	if (files->initrd_size)
		header->ramdisk_image = (uint32_t)align_down(top - files->initrd_size, PAGE_SIZE);
	if (guest_memory_load(vm->memory, GPA(header->code32_start), files->kernel + setup_size,
			      size))
		return -1;
	return guest_memory_load(vm->memory, GPA(header->ramdisk_image), files->initrd,
				 files->initrd_size);
}

static int load_command_line(const struct vm *vm, const char *command_line,
			     struct setup_header *header)
{
	size_t length = strlen(command_line);

	if (length > MIN(header->cmdline_size, PC_LOW_RAM_END - COMMAND_LINE_BASE - 1))
		return error_of(ERROR_USAGE,
				"the kernel's command line has %zu bytes, and it takes at most %u",
				length, header->cmdline_size);
	header->cmd_line_ptr = COMMAND_LINE_BASE;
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

static int enter(const struct vm *vm, uint32_t entry)
{
	static const uint64_t gdt[] = {
		[CODE_SELECTOR / 8] = FLAT_DESCRIPTOR(TYPE_CODE),
		[DATA_SELECTOR / 8] = FLAT_DESCRIPTOR(TYPE_DATA),
	};
	struct kvm_regs general = { .rip = entry,
				    .rsi = PARAMETERS_BASE,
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

int bzimage_load(const struct vm *vm, const struct boot_files *files, const char *command_line)
{
	struct boot_params parameters = { .acpi_rsdp_addr = PC_ACPI_BASE };
	struct setup_header header = { 0 };

	if (read_header(files, &header) || load_files(vm, files, &header) ||
	    load_command_line(vm, command_line, &header))
		return -1;
	header.type_of_loader = LOADER_UNREGISTERED;
	parameters.hdr = header;
	describe_memory(vm->memory, &parameters);
	if (guest_memory_load(vm->memory, GPA(PARAMETERS_BASE), &parameters, sizeof(parameters)))
		return -1;
	return enter(vm, header.code32_start);
}
