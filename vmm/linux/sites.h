/* What can be traced: the kernel's ftrace callsites. */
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
int sites_read(const struct kernel *kernel, struct ftrace_sites *out);

/* Does someone hold ftrace_lock, so that records or sites may be half changed? 1, 0 or -1. */
int sites_locked(const struct kernel *kernel);
