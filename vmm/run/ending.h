/* How a run ends: the first reason that comes up, and the exit status. */
#pragma once

#include "vmm/control/served.h"

enum {
	STATUS_DONE = 0,
	STATUS_FAILED = 1,
	STATUS_USAGE = 2,
	STATUS_PANIC = 3,
	STATUS_TIMEOUT = 4,
	STATUS_FAIL_ON = 5,
	STATUS_EXEC = 6,
	STATUS_SIGNAL = 128,
};

struct ending {
	const char *reason; /* NULL until it is clear that the run ends */
	int status;
	bool reported;
};

/* Each of these two decides how the run ends, unless that is decided already. */
void ending_set(struct ending *ending, const char *reason, int status);
void ending_fail(struct ending *ending); /* by the present error */

/* A failure on the way out must show in the status, unless that tells of something worse. */
void ending_fail_late(struct ending *ending);

/* For a BPF tool's user. "" for an error, which has been told. */
const char *ending_explain(const struct ending *ending);

/* The status that tells of a failure of ours or the guest's, and so counts before a tool's; or 0.
 */
int ending_failure(const struct ending *ending);

/* A panic, a timeout and --fail-on do. */
bool ending_needs_report(const struct ending *ending);

/* Writes that report, once. `kernel` may be NULL. */
void ending_report(struct ending *ending, struct outputs *outputs, struct kernel *kernel);
