#include "vmm/machine/kernel_elf.h"

#include "arch/boot.h"
#include "vmm/base/error.h"

#define PVH_NOTE_OWNER "Xen"
#define PVH_NOTE_TYPE 18 /* XEN_ELFNOTE_PHYS32_ENTRY */

static bool holds(const struct kernel_elf *elf, uint64_t offset, uint64_t size)
{
	return offset <= elf->size && size <= elf->size - offset;
}

static bool read_item(const struct kernel_elf *elf, uint64_t table, size_t index, void *to,
		      size_t size)
{
	if (!holds(elf, table, (index + 1) * size))
		return false;
	memcpy(to, elf->bytes + table + index * size, size);
	return true;
}

bool kernel_elf_segment(const struct kernel_elf *elf, size_t index, Elf64_Phdr *out)
{
	return index < elf->header.e_phnum &&
	       read_item(elf, elf->header.e_phoff, index, out, sizeof(*out)) &&
	       holds(elf, out->p_offset, out->p_filesz);
}

static bool read_section(const struct kernel_elf *elf, size_t index, Elf64_Shdr *out)
{
	return index < elf->header.e_shnum &&
	       read_item(elf, elf->header.e_shoff, index, out, sizeof(*out));
}

static bool has_section(const struct kernel_elf *elf, bool (*is_wanted)(const Elf64_Shdr *section))
{
	Elf64_Shdr section;

	for (size_t i = 0; read_section(elf, i, &section); i++)
		if (is_wanted(&section))
			return true;
	return false;
}

static bool is_in_image(const Elf64_Shdr *section)
{
	return section->sh_flags & SHF_ALLOC && section->sh_type != SHT_NOBITS && section->sh_size;
}

static bool is_stripped_code(const Elf64_Shdr *section)
{
	return section->sh_flags & SHF_EXECINSTR && section->sh_type == SHT_NOBITS;
}

static bool is_code(const Elf64_Shdr *section)
{
	return section->sh_flags & SHF_EXECINSTR && is_in_image(section);
}

static bool is_relocations(const Elf64_Shdr *section)
{
	return section->sh_flags & SHF_ALLOC &&
	       (section->sh_type == SHT_RELA || section->sh_type == SHT_RELR);
}

static uint32_t entry_in_notes(const struct kernel_elf *elf, const Elf64_Phdr *segment)
{
	const uint8_t *notes = elf->bytes + segment->p_offset;
	Elf64_Nhdr note;

	for (uint64_t at = 0; at + sizeof(note) <= segment->p_filesz;) {
		memcpy(&note, notes + at, sizeof(note));

		uint64_t value_at = at + sizeof(note) + align_up(note.n_namesz, 4);

		if (note.n_type == PVH_NOTE_TYPE &&
		    boot_has(notes, segment->p_filesz, at + sizeof(note), PVH_NOTE_OWNER))
			return boot_field(notes, segment->p_filesz, value_at, sizeof(uint32_t));
		at = value_at + align_up(note.n_descsz, 4);
	}
	return 0;
}

static int truncated(const struct kernel_elf *elf)
{
	return error_set("it is truncated after %zu bytes: copy or build it again", elf->size);
}

static int read_segments(struct kernel_elf *elf)
{
	bool is_kernel = false;
	Elf64_Phdr segment;

	for (size_t i = 0; i < elf->header.e_phnum; i++) {
		if (!kernel_elf_segment(elf, i, &segment))
			return truncated(elf);
		is_kernel |= segment.p_type == PT_LOAD && (int64_t)segment.p_vaddr < 0;
		if (segment.p_type == PT_NOTE && elf->arch->id == ARCH_X86_64 && !elf->entry)
			elf->entry = entry_in_notes(elf, &segment);
	}
	if (!is_kernel)
		return error_set(
			"it is an ELF file, but no Linux kernel: give a vmlinux, vmlinuz or %s",
			elf->arch->boot->build_product);
	return holds(elf, elf->header.e_shoff, elf->header.e_shnum * sizeof(Elf64_Shdr)) ?
		       0 :
		       truncated(elf);
}

static int check_bootable(const struct kernel_elf *elf)
{
	const char *image = elf->arch->boot->build_product;

	if (has_section(elf, is_stripped_code) && !has_section(elf, is_code))
		return error_set(
			"it holds only a kernel's debuginfo: give it to --debuginfo, and boot vmlinuz");
	if (elf->arch->id == ARCH_X86_64 && !elf->entry)
		return error_of(
			ERROR_UNSUPPORTED,
			"an x86-64 vmlinux boots only if it is built with CONFIG_PVH=y and CONFIG_HYPERVISOR_GUEST=y: else give %s",
			image);
	/* Some builds take them out of vmlinux once the Image is made. */
	if (elf->arch->id == ARCH_RISCV64 && elf->header.e_type == ET_DYN &&
	    !has_section(elf, is_relocations))
		return error_of(ERROR_UNSUPPORTED, "its relocations have been stripped: give %s",
				image);
	return 0;
}

int kernel_elf_open(struct kernel_elf *elf, const uint8_t *bytes, size_t size)
{
	const unsigned char *identity = elf->header.e_ident;

	*elf = (struct kernel_elf){ .bytes = bytes, .size = size };
	if (!read_item(elf, 0, 0, &elf->header, sizeof(elf->header)))
		return truncated(elf);
	for (enum arch_id id = 0; id < ARCH_COUNT; id++)
		if (arch_get(id)->boot->elf_machine == elf->header.e_machine)
			elf->arch = arch_get(id);
	if (!elf->arch || identity[EI_CLASS] != ELFCLASS64 || identity[EI_DATA] != ELFDATA2LSB)
		return error_of(
			ERROR_UNSUPPORTED,
			"it is an ELF file, but not for little-endian arm64, riscv64 or x86-64: give a vmlinuz for one of those");
	return read_segments(elf) ?: check_bootable(elf);
}

static uint8_t *make_room(struct buffer *out, uint64_t size)
{
	uint8_t *room = size <= KERNEL_LIMIT ? (uint8_t *)buffer_room(out, size) : NULL;

	if (!room) {
		error_set("what it loads does not fit into %zu MiB: is it the right file?",
			  KERNEL_LIMIT >> 20);
		return NULL;
	}
	out->size = size;
	return memset(room, 0, size);
}

static int keep_segments(const struct kernel_elf *elf, struct buffer *out)
{
	Elf64_Ehdr header = elf->header;
	uint64_t end = MAX(sizeof(header), header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr));
	Elf64_Phdr segment;

	for (size_t i = 0; kernel_elf_segment(elf, i, &segment); i++)
		end = MAX(end, segment.p_offset + segment.p_filesz);

	uint8_t *copy = make_room(out, end);

	if (!copy)
		return -1;
	header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
	memcpy(copy, elf->bytes, end);
	memcpy(copy, &header, sizeof(header));
	return 0;
}

/* By sections, as objcopy does it: the first segment may begin with the file's own headers. */
static int flatten(const struct kernel_elf *elf, struct buffer *out)
{
	uint64_t start = UINT64_MAX, end = 0;
	Elf64_Shdr section;

	for (size_t i = 0; read_section(elf, i, &section); i++) {
		if (!is_in_image(&section))
			continue;
		if (!holds(elf, section.sh_offset, section.sh_size) ||
		    section.sh_addr + section.sh_size < section.sh_addr)
			return truncated(elf);
		start = MIN(start, section.sh_addr);
		end = MAX(end, section.sh_addr + section.sh_size);
	}
	if (!end)
		return error_set("it has no sections: give %s", elf->arch->boot->build_product);

	uint8_t *image = make_room(out, end - start);

	for (size_t i = 0; image && read_section(elf, i, &section); i++)
		if (is_in_image(&section))
			memcpy(image + (section.sh_addr - start), elf->bytes + section.sh_offset,
			       section.sh_size);
	return image ? 0 : -1;
}

int kernel_elf_extract(const struct kernel_elf *elf, struct buffer *out)
{
	return elf->arch->id == ARCH_X86_64 ? keep_segments(elf, out) : flatten(elf, out);
}
