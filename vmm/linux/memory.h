/* A kernel's machine, and its memory by virtual address. */
#pragma once

#include "vmm/machine/machine.h"

struct kernel;

struct machine *kernel_machine(const struct kernel *kernel);
const struct arch *kernel_arch(const struct kernel *kernel);
uint64_t kernel_page_size(const struct kernel *kernel);

struct kernel_mapping {
	gpa_t address;
	uint64_t size; /* bytes from there to the end of its page or block */
	bool executable;
	bool writable;
};

/* Walks the kernel's own page tables as they are now. */
int kernel_translate(const struct kernel *kernel, gva_t address, struct kernel_mapping *out);
int kernel_read(const struct kernel *kernel, gva_t address, void *to, size_t size);

/* Takes the tag off an arm64 data address. The CPU ignores only the top byte, and no other bit. */
gva_t kernel_untag(const struct kernel *kernel, gva_t address);

/* Takes a pointer authentication code off a return address. */
gva_t kernel_strip_pointer(const struct kernel *kernel, gva_t address);
