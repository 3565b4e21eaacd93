/* The kernel's per-CPU variables, by name. */
#pragma once

#include "vmm/linux/types.h"

struct per_cpu_variable {
	gva_t address; /* as the kernel's `&variable`: a CPU's base is yet to be added */
	struct type type; /* unknown if BTF lacks it */
	bool is_ambiguous; /* there are others of that name */
};

/* Also finds those of modules, and of a kernel that lists no data symbols. */
bool per_cpu_variable_find(const struct kernel *kernel, const char *name,
			   struct per_cpu_variable *out);

/* Does it lie in an ordinary symbol, so that adding a CPU's base to it would lead nowhere? */
bool per_cpu_excludes(const struct kernel *kernel, gva_t address);
