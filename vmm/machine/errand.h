/*
 * The two jobs for which vmm needs another program or the network. Once our own VMM runs a guest,
 * its sandbox allows neither. So a process does them that can be started beforehand, and that takes
 * no other orders. For the main thread.
 */
#pragma once

#include <sys/types.h>

#include "vmm/base/buffer.h"

/* Start with zeros, but for the callback. */
struct errands {
	bool (*is_cancelled)(void *context); /* asked while an errand lasts; may be NULL */
	void *context;
	pid_t runner;
	int channel;
};

/* Without this, each errand starts a runner of its own. */
int errands_start(struct errands *errands);
void errands_end(struct errands *errands);

/* Appends the BTF that pahole makes of the DWARF in `elf`, split from the BTF in `base` unless -1.
 */
int errand_convert(struct errands *errands, int elf, int base, struct buffer *btf);

/*
 * Asks the servers of DEBUGINFOD_URLS for the debuginfo with this build ID, in hex. Appends the
 * path of the file in the client's cache.
 */
int errand_fetch(struct errands *errands, const char *build_id, struct buffer *path);
