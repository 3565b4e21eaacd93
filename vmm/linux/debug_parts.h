/* The files of debuginfo that belong to one kernel: its own, and those of its modules. */
#pragma once

#include "vmm/linux/debug_file.h"
#include "vmm/linux/debug_search.h"
#include "vmm/linux/module_contents.h"

struct debug_part;

struct debug_parts *debug_parts_create(struct debug_search *search);
void debug_parts_destroy(struct debug_parts *parts);

/*
 * Looks for the kernel's own, once on the host and, with `may_fetch`, once on the network. Fails if
 * the user has given that of another build.
 */
int debug_parts_seek(const struct kernel *kernel, bool may_fetch);

/* These look for a file when it is first asked for, and give NULL if there is none. */
struct debug_file *debug_parts_core(const struct kernel *kernel);
struct debug_file *debug_parts_module(const struct kernel *kernel, const char *name,
				      struct module_detail *detail);

/* Types from DWARF. The caller frees them. Fails with ERROR_NOT_FOUND if there is no debuginfo. */
struct types *debug_parts_core_types(const struct kernel *kernel);

/* The same for a module, or NULL. These last as long as the kernel. */
struct types *debug_parts_module_types(const struct kernel *kernel, const char *name,
				       struct module_detail *detail);
