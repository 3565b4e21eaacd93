#include "vmm/machine/kvm/x86_64/bzimage.h"

#include <asm/bootparam.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/x86_64/handover.h"
#include "vmm/machine/kvm/x86_64/pc.h"

#define SECTOR_SIZE 512
#define PAGE_SIZE 4096
#define OLDEST_PROTOCOL 0x020a /* the first that says how much room the kernel needs */
#define LOADER_UNREGISTERED 0xff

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

int bzimage_load(const struct vm *vm, const struct boot_files *files, const char *command_line)
{
	struct boot_params parameters = { .acpi_rsdp_addr = PC_ACPI_BASE };
	struct setup_header header = { 0 };

	if (read_header(files, &header) || load_files(vm, files, &header) ||
	    handover_command_line(vm, command_line, header.cmdline_size))
		return -1;
	header.cmd_line_ptr = COMMAND_LINE_BASE;
	header.type_of_loader = LOADER_UNREGISTERED;
	parameters.hdr = header;
	parameters.e820_entries = handover_memory_map(vm->memory, parameters.e820_table);
	if (guest_memory_load(vm->memory, GPA(PARAMETERS_BASE), &parameters, sizeof(parameters)))
		return -1;
	return handover_enter(vm, header.code32_start);
}
