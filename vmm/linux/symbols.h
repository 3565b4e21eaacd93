/* The symbols of the kernel and of its loaded modules. Names last as long as the kernel. */
#pragma once

#include "vmm/linux/kernel.h"

struct symbol {
	const char *name;
	const char *module; /* NULL in the core kernel */
	gva_t address;
	uint64_t size; /* up to the next symbol with a higher address */
	char type; /* as in /proc/kallsyms, but always in lower case in a module */
};

/*
 * The address of the first symbol of that name, or 0. In a kernel that lists no data symbols, this
 * also knows the exported ones and those that the tracer needs, such as ftrace_lock.
 */
gva_t symbol_address(const struct kernel *kernel, const char *name);

/* The same of the core kernel alone, so that no module's static variable can stand in. */
gva_t core_symbol(const struct kernel *kernel, const char *name);

/* The `index`th symbol of that name. Unlike symbol_address(), it can tell an address of 0. */
bool symbol_find(const struct kernel *kernel, const char *name, size_t index, struct symbol *out);

/* The symbol that holds `address`. Of several aliases, the one that the guest would print. */
bool symbol_at(const struct kernel *kernel, gva_t address, struct symbol *out);

/* These stand for a return address in a sample that was not taken in the kernel's work. */
#define ADDRESS_OF_USER 1
#define ADDRESS_OF_IDLE 2

/*
 * The function that a return address belongs to. A call may be its last instruction. The guest's
 * own tracers plant the very start of their return trampolines, and fork() that of a new task.
 */
bool symbol_of_return(const struct kernel *kernel, gva_t address, struct symbol *out);

/* The `index`th of the symbols that start exactly at `address`. */
bool symbol_alias(const struct kernel *kernel, gva_t address, size_t index, struct symbol *out);

/*
 * The core kernel's symbols in the order of /proc/kallsyms, then the modules' less their labels.
 * They come without sizes, since a guest may be waiting for a search through them all.
 */
size_t symbol_count(const struct kernel *kernel);
void symbol_get(const struct kernel *kernel, size_t index, struct symbol *out);
