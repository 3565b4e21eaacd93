/* A process's memory, as the kernel would find it if it touched the address. */
#pragma once

#include "vmm/linux/kernel.h"

/* The task's struct mm_struct, which exec() replaces; 0 if it has none. */
gva_t user_address_space(const struct kernel *kernel, gva_t task);

/*
 * Reads at most to the end of the page, and returns how many bytes that was. Fails with ERROR_BUSY
 * if the guest could bring the page in, as from a disk, and with ERROR_UNSUPPORTED if there is no
 * telling whether it could.
 */
int64_t user_read_page(const struct kernel *kernel, gva_t task, gva_t address, void *to,
		       size_t size);
