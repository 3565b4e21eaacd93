/*
 * A Linux kernel, found and read from guest memory alone. Nothing under vmm/linux writes to the
 * guest, and nothing that it reads is trusted. Functions that take a changeable kernel are for one
 * thread. Those that take a const kernel are safe from others too, while they hold its lock.
 */
#pragma once

#include "vmm/machine/machine.h"

struct kernel;
struct lock;

/*
 * Finds the kernel that the vCPUs run and loads its symbols and types. The guest may be running
 * (it is paused only if its registers cannot be had otherwise), hung, or as early in its boot as
 * its first instructions at their final addresses. Fails with ERROR_NOT_FOUND, in microseconds if
 * paging is off, while there is no such kernel yet. `btf_path` may be NULL.
 */
struct kernel *kernel_open(struct machine *machine, const char *btf_path);
void kernel_close(struct kernel *kernel);

/*
 * The kernel takes `lock` to write while it changes what other threads may read. Without one, it is
 * for a single thread.
 */
void kernel_set_lock(struct kernel *kernel, struct lock *lock);

/* Moves on to the final page tables, for a kernel that was opened early in its boot. */
int kernel_settle(struct kernel *kernel);

/*
 * With the machine paused: do the vCPUs still run this kernel, and not firmware or a successor?
 * 1 or 0; -1 if their registers cannot be read, as when the pause has been cut short.
 */
int kernel_is_running(const struct kernel *kernel);

struct machine *kernel_machine(const struct kernel *kernel);
const struct arch *kernel_arch(const struct kernel *kernel);
const char *kernel_release(const struct kernel *kernel);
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

/* Reads a kernel address, or a user address of `task` (a task_struct; 0 allows none). */
int kernel_read_as(const struct kernel *kernel, gva_t task, gva_t address, void *to, size_t size);

/* The same for a string. Returns its length; one that fills `size` - 1 bytes may be cut short. */
int kernel_read_string(const struct kernel *kernel, gva_t task, gva_t address, char *to,
		       size_t size);

/* Takes a pointer authentication code off a return address. */
gva_t kernel_strip_pointer(const struct kernel *kernel, gva_t address);
