/*
 * A Linux kernel, found and read from guest memory alone. Nothing under vmm/linux writes to the
 * guest, and nothing that it reads is trusted. Functions that take a changeable kernel are for one
 * thread. Those that take a const kernel are safe from others too, while they hold its lock.
 */
#pragma once

#include "vmm/linux/identity.h"
#include "vmm/linux/memory.h"
#include "vmm/linux/user_memory.h"

struct debug_search;
struct lock;

/* What the host has to say about the kernels of a run. Its paths must outlast them. */
struct kernel_aids {
	const char *btf; /* a file of types, or NULL */
	struct debug_search *debuginfo; /* NULL for none */
	unsigned int needs; /* enum kernel_need: a refusal names all that is missing for these */
	bool log_suffices; /* then a kernel without BTF is opened without types, if it can be */
	bool wants_lines; /* so much that debuginfod is asked */
	bool wants_module_types; /* so much that their DWARF is converted */
};

/*
 * Finds the kernel that the vCPUs run and loads its symbols and types. The guest may be running
 * (it is paused only if its registers cannot be had otherwise), hung, or as early in its boot as
 * its first instructions at their final addresses. Fails with ERROR_NOT_FOUND, in microseconds if
 * paging is off, while there is no such kernel yet. `aids` may be NULL.
 */
struct kernel *kernel_open(struct machine *machine, const struct kernel_aids *aids);
/* Opens the kernel that these registers lead to, whether or not a vCPU runs it. */
struct kernel *kernel_open_through(struct machine *machine, const struct vcpu_registers *lead,
				   const struct kernel_aids *aids);
void kernel_close(struct kernel *kernel);

/*
 * The kernel takes `lock` to write while it changes what other threads may read. Without one, it is
 * for a single thread.
 */
void kernel_set_lock(struct kernel *kernel, struct lock *lock);

/* Moves on to the final page tables, for a kernel that was opened early in its boot. */
int kernel_settle(struct kernel *kernel);

const char *kernel_release(const struct kernel *kernel);

/* Without them, it has only its symbols and its log. */
bool kernel_has_types(const struct kernel *kernel);

/*
 * A copy of a kernel, settled if it has types, without the megabytes of its symbols and types. It
 * serves only for printk_read(), kernel_release(), kernel_arch() and kernel_close().
 */
struct kernel *printk_lean_kernel(const struct kernel *kernel);
