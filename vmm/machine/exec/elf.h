/* What an ELF file of either class says that it needs. Any bytes are safe to read. */
#pragma once

#include <elf.h>

#include "vmm/base/file.h"

/* 0 for what is no ELF file. Files that can be loaded together have the same. */
uint32_t elf_kind_of(const struct mapped_file *file);

#define ELF_KIND(class, machine) ((uint32_t)(class) << 16 | (machine))
#define ELF_KIND_IS_32_BIT(kind) ((kind) >> 16 == ELFCLASS32)

/* These return strings within the file, or NULL. */
const char *elf_loader(const struct mapped_file *file);

/* The string of the next entry with a tag such as DT_NEEDED. Start `position` at 0. */
const char *elf_next_string(const struct mapped_file *file, uint64_t tag, size_t *position);

/* Of a 64-bit file; empty if it has none. */
struct mapped_file elf_section(const struct mapped_file *file, const char *name);
