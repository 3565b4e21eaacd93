/* What --ps, --lsmod, --dmesg and --stacks print. Nothing here writes to the guest. */
#pragma once

#include "vmm/output/render.h"

enum listing {
	LISTING_TASKS,
	LISTING_MODULES,
	LISTING_LOG,
	LISTING_STACKS, /* of every vCPU, then of every task */
	LISTING_VCPU_STACKS,
};

/*
 * Takes one item, which ends with a newline. In JSON that is one object on one line; in text it may
 * be a heading or several lines.
 */
struct listing_sink {
	void (*item)(void *context, const char *text, size_t size);
	void *context;
};

/* Only stacks pause the machine, and for no longer in a guest with more tasks. */
int listing_print(struct kernel *kernel, enum listing listing, enum style style,
		  const struct listing_sink *sink);
