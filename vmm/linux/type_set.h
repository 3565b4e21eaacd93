/* All the BTF objects of a kernel. types.h has the questions that they answer. */
#pragma once

#include "vmm/base/util.h"

struct module_types {
	const char *module;
	struct types *types; /* NULL without BTF */
};

struct type_set {
	struct types *core;
	/* The core's come from a file, and are numbered otherwise than the modules' BTF expects. */
	bool is_renumbered;
	bool is_empty; /* the guest has none, and the run can do without */

	/* Lent by the list of modules, until its next refresh: */
	const struct module_types *modules;
	size_t module_count;
};
