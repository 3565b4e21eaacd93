/* The folder in which a kernel was built. */
#pragma once

#include "vmm/base/util.h"

/* Both are malloc'ed. */
struct kernel_choice {
	char *image; /* the file to boot */
	char *vmlinux; /* the ELF file of the same build, or NULL */
	bool is_certain; /* the user has named the vmlinux or its folder: it has to fit */
};

/*
 * For what --kernel was given. A folder stands for the image in it, and so does a vmlinux in such a
 * folder that cannot be booted itself. Any other path is taken as it is, even if it leads nowhere.
 */
int kernel_tree_choose(const char *given, struct kernel_choice *out);
void kernel_choice_free(struct kernel_choice *choice);
