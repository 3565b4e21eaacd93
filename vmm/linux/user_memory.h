/* A process's memory, as the kernel would find it if it touched the address. */
#pragma once

#include "vmm/linux/memory.h"

/* The task's struct mm_struct, which exec() replaces; 0 if it has none. */
gva_t user_address_space(const struct kernel *kernel, gva_t task);

/*
 * Reads a kernel address, or a user address of `task` (a task_struct; 0 allows none). Fails with
 * ERROR_BUSY if the guest could bring a user page in, as from a disk, and with ERROR_UNSUPPORTED if
 * there is no telling whether it could.
 */
int kernel_read_as(const struct kernel *kernel, gva_t task, gva_t address, void *to, size_t size);

/* The same for a string. Returns its length; one that fills `size` - 1 bytes may be cut short. */
int kernel_read_string(const struct kernel *kernel, gva_t task, gva_t address, char *to,
		       size_t size);

/* Only what the page tables of `mm` map just now, as for code in the guest that must not fault. */
int user_read_resident(const struct kernel *kernel, gva_t mm, gva_t address, void *to, size_t size);

/* Where a user address lies, for a caller that reads it again and again. */
struct user_place {
	gpa_t physical;
	gpa_t entry_at; /* the page table entry that says so; 0 for no place */
	uint64_t entry;
};

/* False unless the address has a page just now. */
bool user_place_find(const struct kernel *kernel, gva_t mm, gva_t address, struct user_place *out);

/* Is it still so? That takes one read, where finding it takes a dozen or two. */
bool user_place_holds(const struct kernel *kernel, const struct user_place *place);
