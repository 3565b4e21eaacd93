/*
 * No function waits for the guest. One that "may wait" returns these, as an int or the enum. It
 * keeps in its module's state how far it has got, and goes on from there when it is called again.
 */
#pragma once

#include "vmm/base/util.h"

enum progress {
	PROGRESS_FAILED = -1, /* the error is set, and the job is over */
	PROGRESS_DONE,
	PROGRESS_MORE, /* the next step may follow at once */
	PROGRESS_WAITING, /* the next step is of no use before the guest has run for a moment */
	PROGRESS_HELD, /* nor at all while the guest is stopped, which it is */
};

/* Such a moment. */
#define PROGRESS_POLL_NS (100 * NS_PER_US)
