#include "vmm/machine/exec/elf.h"

#include "arch/boot.h"

static bool is_wide(const struct mapped_file *file)
{
	return boot_field(file->bytes, file->size, EI_CLASS, 1) == ELFCLASS64;
}

#define FIELD_OF(file, at, type, member)                                       \
	boot_field((file)->bytes, (file)->size, (at) + offsetof(type, member), \
		   sizeof(((type *)0)->member))

/* A member of the structure at an offset, in the file's class. */
#define FIELD(file, at, type, member)                               \
	(is_wide(file) ? FIELD_OF(file, at, Elf64_##type, member) : \
			 FIELD_OF(file, at, Elf32_##type, member))

uint32_t elf_kind_of(const struct mapped_file *file)
{
	if (!boot_has(file->bytes, file->size, 0, ELFMAG))
		return 0;
	return ELF_KIND(is_wide(file) ? ELFCLASS64 : ELFCLASS32, FIELD(file, 0, Ehdr, e_machine));
}

static const char *string_at(const struct mapped_file *file, uint64_t at)
{
	if (at >= file->size || !memchr(file->bytes + at, 0, file->size - at))
		return NULL;
	return (const char *)file->bytes + at;
}

/* The offset of the first segment of a type, or of the one that holds `address` if not NULL. */
static uint64_t find_segment(const struct mapped_file *file, uint32_t type, const uint64_t *address)
{
	for (uint64_t i = 0; i < FIELD(file, 0, Ehdr, e_phnum); i++) {
		uint64_t at = FIELD(file, 0, Ehdr, e_phoff) + i * FIELD(file, 0, Ehdr, e_phentsize);
		uint64_t within = address ? *address - FIELD(file, at, Phdr, p_vaddr) : 0;

		if (FIELD(file, at, Phdr, p_type) == type &&
		    within < FIELD(file, at, Phdr, p_filesz))
			return FIELD(file, at, Phdr, p_offset) + within;
	}
	return file->size;
}

const char *elf_loader(const struct mapped_file *file)
{
	return string_at(file, find_segment(file, PT_INTERP, NULL));
}

static bool next_entry(const struct mapped_file *file, uint64_t tag, size_t *position,
		       uint64_t *value)
{
	uint64_t table = find_segment(file, PT_DYNAMIC, NULL);

	while (FIELD(file, table + *position, Dyn, d_tag) != DT_NULL) {
		uint64_t at = table + *position;

		*position += is_wide(file) ? sizeof(Elf64_Dyn) : sizeof(Elf32_Dyn);
		*value = FIELD(file, at, Dyn, d_un.d_val);
		if (FIELD(file, at, Dyn, d_tag) == tag)
			return true;
	}
	return false;
}

const char *elf_next_string(const struct mapped_file *file, uint64_t tag, size_t *position)
{
	uint64_t strings, offset;

	if (!next_entry(file, DT_STRTAB, &(size_t){ 0 }, &strings) ||
	    !next_entry(file, tag, position, &offset))
		return NULL;
	return string_at(file, find_segment(file, PT_LOAD, &strings) + offset);
}

struct mapped_file elf_section(const struct mapped_file *file, const char *name)
{
	uint64_t table = FIELD_OF(file, 0, Elf64_Ehdr, e_shoff);
	uint64_t names = table + FIELD_OF(file, 0, Elf64_Ehdr, e_shstrndx) * sizeof(Elf64_Shdr);

	for (uint64_t i = 0; elf_kind_of(file) && i < FIELD_OF(file, 0, Elf64_Ehdr, e_shnum); i++) {
		uint64_t at = table + i * sizeof(Elf64_Shdr);
		uint64_t start = FIELD_OF(file, at, Elf64_Shdr, sh_offset);
		uint64_t size = FIELD_OF(file, at, Elf64_Shdr, sh_size);
		const char *own = string_at(file, FIELD_OF(file, names, Elf64_Shdr, sh_offset) +
							  FIELD_OF(file, at, Elf64_Shdr, sh_name));

		if (own && !strcmp(own, name) && start <= file->size && size <= file->size - start)
			return (struct mapped_file){ file->bytes + start, size };
	}
	return (struct mapped_file){ 0 };
}
