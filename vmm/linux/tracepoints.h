/* The core kernel's tracepoints, from its table of them. */
#pragma once

#include "vmm/linux/prototype.h"

struct tracepoint {
	const char *name;
	const char *system; /* of its trace event, such as "sched"; NULL if none is known */
	gva_t address; /* of its struct tracepoint */
	/* Of a probe. Word 0 is the probe's own data and is not among the parameters. */
	const struct prototype *prototype;
};

/* The core kernel's tracepoints. The array lasts as long as the kernel. */
int tracepoints_read(struct kernel *kernel, const struct tracepoint **out, size_t *count);

/* Fills in their `system`, as far as the guest's list of trace events can be read. */
void tracepoints_find_systems(struct kernel *kernel);

size_t tracepoint_entry_size(const struct kernel *kernel);
/* The struct tracepoint that an entry of the kernel's table points to. */
gva_t tracepoint_of_entry(const struct kernel *kernel, gva_t entry);

/* The kernel's part. */
struct tracepoints *tracepoints_create(void);
void tracepoints_destroy(struct tracepoints *tracepoints);
