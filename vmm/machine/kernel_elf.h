/* A kernel as an ELF file: vmlinux. */
#pragma once

#include <elf.h>

#include "arch/arch.h"
#include "vmm/base/buffer.h"

#define KERNEL_LIMIT ((size_t)512 << 20)

struct kernel_elf {
	const struct arch *arch;
	const uint8_t *bytes;
	size_t size;
	Elf64_Ehdr header;
	uint32_t entry; /* on x86-64: the physical address of the PVH entry */
};

/* Fails, with the remedy, unless it is a kernel that can be booted. `bytes` are borrowed. */
int kernel_elf_open(struct kernel_elf *elf, const uint8_t *bytes, size_t size);

/* False past the last one. Its bytes are within the file. */
bool kernel_elf_segment(const struct kernel_elf *elf, size_t index, Elf64_Phdr *out);

/*
 * Fills an empty buffer with what is booted: the Image that the build would make of it or, on
 * x86-64, the ELF file without its sections. So debuginfo is never read, however large it is.
 */
int kernel_elf_extract(const struct kernel_elf *elf, struct buffer *out);
