/* What the command line contributes to reading a kernel: its files, and the needs of the run. */
#pragma once

#include "vmm/linux/debug_search.h"
#include "vmm/linux/kernel.h"
#include "vmm/run/options.h"

struct aids {
	struct kernel_aids kernel;
	struct debug_search search;
	uint64_t deadline; /* of --timeout, or 0 */
};

/* Fills zeroed aids, before the machine is opened. The caller frees them in any case. */
int aids_prepare(struct aids *aids, const struct options *options);
void aids_free(struct aids *aids);
