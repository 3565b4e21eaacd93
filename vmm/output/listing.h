/* What --ps, --lsmod, --dmesg, --stacks and --triage print. Nothing here writes to the guest. */
#pragma once

#include "vmm/base/progress.h"
#include "vmm/output/view.h"

enum listing_kind {
	LISTING_TRIAGE,
	LISTING_TASKS,
	LISTING_MODULES,
	LISTING_LOG,
	LISTING_STACKS, /* of every vCPU, then of every task */
	LISTING_VCPU_STACKS,
};

/* How long to let the guest run after PROGRESS_WAITING. */
#define LISTING_WAIT_NS NS_PER_MS

/* Reads nothing yet. The steps append whole lines to `out`; in JSON each line is one object. */
struct listing *listing_open(struct kernel *kernel, enum listing_kind kind, enum style style,
			     struct buffer *out);

/* Before the first step. */
void listing_set_view(struct listing *listing, const struct view *view);

/*
 * Works for about two milliseconds, and leaves the machine as it found it. Only stacks pause it,
 * and for no longer in a guest with more tasks. Between steps the caller may refresh the modules,
 * pause the guest or empty `out`. What is in `out` after a failure is right, but not all.
 */
enum progress listing_step(struct listing *listing);

/* At any point, and also after the kernel has been closed. Takes NULL. */
void listing_close(struct listing *listing);

/* All of that at once, for a caller that has nothing else to attend to. */
int listing_print(struct kernel *kernel, enum listing_kind kind, enum style style,
		  struct buffer *out);
