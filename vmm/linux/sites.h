/* What can be traced: the kernel's ftrace callsites and its tracepoints. */
#pragma once

#include "vmm/base/util.h"
#include "vmm/linux/prototype.h"

struct ftrace_site {
	gva_t ip; /* as the kernel's record has it */
	gva_t function;
	const char *name; /* the alias that the guest's ftrace lists */
	const char *module; /* NULL in the core kernel */
	bool in_use; /* the guest's ftrace has it on, or counts a user and is about to */
	bool init; /* in text that the guest frees after its boot or the module's init */
};

struct ftrace_sites {
	VECTOR(struct ftrace_site) list;
};

/*
 * Replaces `out` with the sites as they are now, sorted by `ip`, in a few milliseconds. Leaves out
 * the bogus records of overridden weak functions and those of modules that modules_refresh() has
 * not seen or ftrace has not enabled. Fails with ERROR_UNSUPPORTED, naming the config option, in a
 * kernel without dynamic ftrace, and with ERROR_BUSY before ftrace has made its records.
 */
int sites_read(struct kernel *kernel, struct ftrace_sites *out);

/* Does someone hold ftrace_lock, so that records or sites may be half changed? 1, 0 or -1. */
int sites_locked(const struct kernel *kernel);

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
