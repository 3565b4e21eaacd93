/* An ELF core: QEMU's own format, and that of /proc/vmcore. */
#include <elf.h>

#include "vmm/base/error.h"
#include "vmm/base/numbers.h"
#include "vmm/machine/dump/layout.h"

#define PHYSICAL_LIMIT (1ULL << 56)
#define MOST_SEGMENTS (1U << 24)
#define MOST_SECTIONS 2
#define FLAG_INCOMPLETE 1 /* makedumpfile found the disk full; RISC-V has another use for it */

static int by_start(const void *a, const void *b)
{
	return order_of(((const struct machine_ram *)a)->start.value,
			((const struct machine_ram *)b)->start.value);
}

/* A vmcore lists the kernel's image twice, and a dump with paging each page for each mapping. */
static void ram_sort(struct dump_layout *layout)
{
	size_t count = layout->ram.count;

	if (count)
		qsort(layout->ram.items, count, sizeof(*layout->ram.items), by_start);
	layout->ram.count = 0;
	for (size_t i = 0; i < count; i++)
		(void)dump_layout_add_ram(layout, layout->ram.items[i]);
}

static uint64_t ram_size(const struct dump_layout *layout)
{
	uint64_t size = 0;

	for (size_t i = 0; i < layout->ram.count; i++)
		size += layout->ram.items[i].size;
	return size;
}

static int check_header(struct dump_layout *layout, const Elf64_Ehdr *header)
{
	if (header->e_ident[EI_DATA] == ELFDATA2LSB && header->e_type != ET_CORE)
		return error_set("it is a program or a kernel, and not a dump of memory");
	if (header->e_machine == EM_386)
		return error_set(
			"its guest was still in its firmware or boot loader, or is not a 64-bit Linux");
	if (header->e_machine == EM_AARCH64)
		layout->arch = &arch_arm64;
	else if (header->e_machine == EM_RISCV)
		layout->arch = &arch_riscv64;
	else if (header->e_machine == EM_X86_64)
		layout->arch = &arch_x86_64;
	if (!layout->arch || header->e_ident[EI_CLASS] != ELFCLASS64 ||
	    header->e_ident[EI_DATA] != ELFDATA2LSB)
		return error_set("its CPU is none of arm64, riscv64 and x86-64");
	if (header->e_phnum && header->e_phentsize != sizeof(Elf64_Phdr))
		return error_set("its ELF header is damaged");
	return 0;
}

static int fail_for_sections(void)
{
	return error_set(
		"its sections are not those of a guest's dump: it is gdb's core of a process, a dump by Xen, or damaged");
}

/*
 * QEMU writes the null section, and one that holds only its own name. libkdumpfile trusts the size
 * of any, and by its name may hand it to code that the CPU does not have.
 */
static int read_sections(const struct dump_source *source, const Elf64_Ehdr *header,
			 Elf64_Shdr sections[MOST_SECTIONS])
{
	static const char expected[] = "\0.shstrtab";
	char names[sizeof(expected)];

	if (!header->e_shoff && !header->e_shnum && !header->e_shstrndx)
		return 0;
	if (!header->e_shnum || header->e_shnum > MOST_SECTIONS ||
	    header->e_shstrndx != header->e_shnum - 1 || header->e_shentsize != sizeof(*sections))
		return fail_for_sections();
	if (dump_source_read(source, header->e_shoff, sections,
			     header->e_shnum * sizeof(*sections)))
		return -1;
	if (!header->e_shstrndx)
		return 0;
	if (sections[1].sh_size != sizeof(names) || (int64_t)sections[1].sh_offset < 0)
		return fail_for_sections();
	/* The names come last, so a truncated file has lost them. The library then reads zeros. */
	if (!dump_source_read(source, sections[1].sh_offset, names, sizeof(names)) &&
	    memcmp(names, expected, sizeof(names)) != 0)
		return fail_for_sections();
	return 0;
}

static int count_segments(const struct dump_source *source, const Elf64_Ehdr *header,
			  uint32_t *count)
{
	Elf64_Shdr sections[MOST_SECTIONS] = { 0 };

	if (read_sections(source, header, sections))
		return -1;
	*count = header->e_phnum == PN_XNUM ? sections[0].sh_info : header->e_phnum;
	if (!*count || *count > MOST_SEGMENTS)
		return error_set("it is damaged: it claims no segments, or over %u", MOST_SEGMENTS);
	return dump_source_need(source, header->e_phoff, *count * sizeof(Elf64_Phdr));
}

/* `promised` gets all that the segment should hold, and `layout` the whole pages that it does. */
static int add_memory(struct dump_layout *layout, struct dump_layout *promised,
		      const struct dump_source *source, const Elf64_Phdr *segment)
{
	uint64_t left = source->size - MIN(source->size, segment->p_offset);
	uint64_t start = align_up(segment->p_paddr, DUMP_SMALLEST_PAGE);
	uint64_t end =
		align_down(segment->p_paddr + MIN(segment->p_filesz, left), DUMP_SMALLEST_PAGE);

	if (segment->p_paddr >= PHYSICAL_LIMIT || segment->p_memsz >= PHYSICAL_LIMIT ||
	    segment->p_filesz > segment->p_memsz)
		return error_set("it is damaged: a segment has no valid place in memory");
	layout->truncated |= left < segment->p_filesz;
	/* QEMU has such segments for devices, without a place in the file. */
	layout->filtered |= segment->p_filesz < segment->p_memsz && (int64_t)segment->p_offset > 0;
	if (vector_push(&promised->ram,
			(struct machine_ram){ GPA(segment->p_paddr), segment->p_filesz }))
		return -1;
	if (start >= end)
		return 0;
	return vector_push(&layout->ram, (struct machine_ram){ GPA(start), end - start });
}

static int read_segments(struct dump_layout *layout, const struct dump_source *source,
			 uint64_t offset, uint32_t count)
{
	__attribute__((cleanup(dump_layout_free))) struct dump_layout promised = { 0 };
	AUTO_FREE Elf64_Phdr *segments = allocate(count + 1, sizeof(*segments));

	if (!segments || dump_source_read(source, offset, segments, count * sizeof(*segments)))
		return -1;
	for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++) {
		if (segment->p_type == PT_NOTE &&
		    dump_layout_add_notes(layout, source, segment->p_offset, segment->p_filesz))
			return -1;
		if (segment->p_type == PT_LOAD && add_memory(layout, &promised, source, segment))
			return -1;
	}
	ram_sort(layout);
	ram_sort(&promised);
	layout->lost_bytes = layout->truncated ? ram_size(&promised) - ram_size(layout) : 0;
	return 0;
}

int dump_layout_of_elf(struct dump_layout *layout, const struct dump_source *source)
{
	Elf64_Ehdr header;
	uint32_t count;

	if (dump_source_read(source, 0, &header, sizeof(header)) || check_header(layout, &header) ||
	    count_segments(source, &header, &count) ||
	    read_segments(layout, source, header.e_phoff, count))
		return -1;
	layout->page_size = DUMP_SMALLEST_PAGE;
	layout->truncated |= header.e_flags & FLAG_INCOMPLETE && layout->arch != &arch_riscv64;
	return 0;
}
