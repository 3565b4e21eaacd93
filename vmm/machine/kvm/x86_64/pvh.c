#include "vmm/machine/kvm/x86_64/pvh.h"

#include "vmm/base/error.h"
#include "vmm/machine/kernel_elf.h"
#include "vmm/machine/kvm/x86_64/handover.h"
#include "vmm/machine/kvm/x86_64/pc.h"

#define START_MAGIC 0x336ec578
#define LONGEST_COMMAND_LINE 2047
#define INITRD_ALIGNMENT 4096

/* Version 1 of the start info of Xen's x86/HVM direct boot ABI, and the lists that it points to. */
struct start_info {
	uint32_t magic, version, flags, module_count;
	uint64_t modules_at, command_line_at, rsdp_at, ranges_at;
	uint32_t range_count, reserved;
	struct {
		uint64_t start, size, command_line_at, reserved;
	} initrd;
	struct {
		uint64_t start, size;
		uint32_t type, reserved;
	} ranges[HANDOVER_MAX_RANGES];
};

/* The physical address behind all that the kernel occupies, or 0. */
static uint64_t end_of(const struct kernel_elf *elf)
{
	Elf64_Phdr segment;
	uint64_t end = 0;

	for (size_t i = 0; kernel_elf_segment(elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD)
			continue;
		if (segment.p_paddr < PC_HIGH_RAM_BASE || segment.p_paddr > UINT32_MAX ||
		    segment.p_memsz > UINT32_MAX)
			return 0;
		end = MAX(end, segment.p_paddr + MAX(segment.p_memsz, segment.p_filesz));
	}
	return end;
}

static int load_segments(const struct vm *vm, const struct kernel_elf *elf)
{
	Elf64_Phdr segment;

	for (size_t i = 0; kernel_elf_segment(elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD &&
		    guest_memory_load(vm->memory, GPA(segment.p_paddr),
				      elf->bytes + segment.p_offset, segment.p_filesz))
			return -1;
	return 0;
}

static int load_start_info(const struct vm *vm, uint64_t initrd_at, uint64_t initrd_size)
{
	struct boot_e820_entry ranges[HANDOVER_MAX_RANGES];
	struct start_info info = {
		.magic = START_MAGIC,
		.version = 1,
		.module_count = initrd_size != 0,
		.modules_at = PARAMETERS_BASE + offsetof(struct start_info, initrd),
		.command_line_at = COMMAND_LINE_BASE,
		.rsdp_at = PC_ACPI_BASE,
		.ranges_at = PARAMETERS_BASE + offsetof(struct start_info, ranges),
		.range_count = handover_memory_map(vm->memory, ranges),
		.initrd = { .start = initrd_at, .size = initrd_size },
	};

	for (size_t i = 0; i < info.range_count; i++) {
		info.ranges[i].start = ranges[i].addr;
		info.ranges[i].size = ranges[i].size;
		info.ranges[i].type = ranges[i].type;
	}
	return guest_memory_load(vm->memory, GPA(PARAMETERS_BASE), &info, sizeof(info));
}

int pvh_load(const struct vm *vm, const struct boot_files *files, const char *command_line)
{
	uint64_t top = vm->memory->ranges[0].size;
	uint64_t initrd_room = align_up(files->initrd_size, INITRD_ALIGNMENT);
	struct kernel_elf elf;

	if (kernel_elf_open(&elf, files->kernel, files->kernel_size))
		return -1;
	if (!end_of(&elf))
		return error_of(ERROR_UNSUPPORTED, "the kernel's segments lie outside a PC's RAM");
	if (end_of(&elf) + initrd_room > top)
		return guest_memory_too_small(vm->memory, end_of(&elf) + initrd_room);
	if (load_segments(vm, &elf) ||
	    (initrd_room && guest_memory_load(vm->memory, GPA(top - initrd_room), files->initrd,
					      files->initrd_size)) ||
	    handover_command_line(vm, command_line, LONGEST_COMMAND_LINE) ||
	    load_start_info(vm, top - initrd_room, files->initrd_size))
		return -1;
	return handover_enter(vm, elf.entry);
}
