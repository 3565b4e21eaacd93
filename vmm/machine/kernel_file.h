/*
 * Kernel files as distributions ship them and builds leave them: bzImage, Image, vmlinux, any of
 * those compressed, EFI zboot, and unified kernel images.
 */
#pragma once

#include "arch/arch.h"
#include "vmm/base/buffer.h"

/* Start with zeros. */
struct kernel_file {
	struct buffer image; /* a bare Image, a bzImage, or an x86-64 ELF file with a PVH entry */
	/* What a unified kernel image brings along: */
	struct buffer initrd;
	struct buffer command_line; /* without its consoles, which our machines may not have */
};

/* Takes off whatever wraps `image`, and says whose kernel it is. */
const struct arch *kernel_file_unwrap(struct kernel_file *file);

/* The same for a file on disk. */
const struct arch *kernel_file_load(struct kernel_file *file, const char *path);

void kernel_file_free(struct kernel_file *file);

#define AUTO_KERNEL_FILE __attribute__((cleanup(kernel_file_free))) struct kernel_file
