/* What one step of a long job returns. The job never waits: its caller does, between steps. */
#pragma once

enum progress {
	PROGRESS_FAILED = -1, /* the error is set, and the job is over */
	PROGRESS_DONE,
	PROGRESS_MORE, /* the next step may follow at once */
	PROGRESS_WAITING, /* the next step is of no use before the guest has run for a moment */
};
