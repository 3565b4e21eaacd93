/*
 * The kernel's system calls. It enters each through a wrapper that takes the user's registers: one
 * for its own ABI, and up to two more for 32-bit callers.
 */
#pragma once

#include "vmm/linux/prototype.h"
#include "vmm/linux/spelling.h"

#define SYSCALL_MAX_ARGUMENTS 6

struct syscall_abi;

/* Its names last as long as the kernel. */
struct syscall {
	const char *name; /* as programs and strace know it */
	const char *kernel_name; /* which can differ, as newfstat does from fstat */
	gva_t wrapper;
	const struct syscall_abi *abi;
	gva_t metadata; /* 0 if the kernel does not name its arguments */
};

struct syscall_list {
	struct syscall
		*items; /* each wrapper once; of several with one name, the usual one first */
	size_t count;
	size_t capacity;
};

int syscalls_read(struct kernel *kernel, struct syscall_list *out);

/* The wrapper for the kernel's own ABI, by the kernel's name of the call; or 0. */
gva_t syscall_native_wrapper(const struct kernel *kernel, const char *kernel_name);

/* Of the call that these user registers are in; -1 for none, and for a 32-bit program. */
int32_t syscall_native_number(const struct kernel *kernel, gva_t registers);

/* A malloc'ed prototype with the call's own arguments, in argument words 0 and up. */
struct prototype *syscall_prototype(struct kernel *kernel, struct spellings *spellings,
				    const struct syscall *syscall);

/* Which words of struct pt_regs hold the arguments, and which of their bits count. */
int syscall_places(const struct kernel *kernel, const struct syscall *syscall,
		   uint8_t places[SYSCALL_MAX_ARGUMENTS], uint64_t *mask);
