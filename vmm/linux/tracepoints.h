/* The tracepoints of the kernel and of its modules, from their tables of them. */
#pragma once

#include "vmm/linux/modules.h"
#include "vmm/linux/prototype.h"

/* Its names last as long as the kernel, and equal names are equal pointers. */
struct tracepoint {
	const char *name;
	const char *module; /* NULL in the core kernel */
	gva_t address; /* of its struct tracepoint */
};

/* Those of a module, or of the core kernel for NULL. Stops with the first result that is not 0. */
int tracepoints_each(struct kernel *kernel, const struct module *module,
		     int (*each)(void *context, const struct tracepoint *tracepoint),
		     void *context);

/* A malloc'ed one of a probe. Word 0 is the probe's own data and is not among the parameters. */
struct prototype *tracepoint_prototype(const struct kernel *kernel,
				       const struct tracepoint *tracepoint);

size_t tracepoint_entry_size(const struct kernel *kernel);
/* The struct tracepoint that an entry of the kernel's table points to. */
gva_t tracepoint_of_entry(const struct kernel *kernel, gva_t entry);
