/* Reads the guest's kernel log, and ends the run at a report that counts. */
#pragma once

#include "vmm/run/feed.h"
#include "vmm/run/options.h"
#include "vmm/target/watch.h"

/* Start with the first four members set. */
struct vigil {
	const struct options *options;
	struct served *served;
	struct feed *feed;
	struct ending *ending;

	struct watch watch;
	struct watch_patterns fail_on_log;
	struct watch_patterns ignore_log;
	uint64_t read_at; /* the last time that the log could be */
	bool unreadable_told;
	uint64_t boot_look_at;
	/* Of a report that is still being printed; else 0. */
	uint64_t report_began_at;
	uint64_t last_record_at;
};

/* Compiles --fail-on-log and --ignore-log. */
int vigil_prepare(struct vigil *vigil);
void vigil_free(struct vigil *vigil);

/* Sets the served kernel. With `skip_past`, only a panic counts among its old records. */
void vigil_watch_kernel(struct vigil *vigil, const struct kernel *kernel, bool skip_past);

/* Reads what is new. A report gets some time to be printed, in which this must be called often. */
void vigil_check(struct vigil *vigil);

/* The same without that time. */
void vigil_settle(struct vigil *vigil);

/*
 * For a launched kernel on its way to the gate, which it never reaches if it panics. Call it often,
 * and with `is_last` once the guest has ended. It keeps the present error.
 */
void vigil_check_boot(struct vigil *vigil, const struct kernel *kernel, bool is_last);

/* For a kernel that is going. These two leave the engine alone, so its sink may call them. */
void vigil_take_last_look(struct vigil *vigil);
void vigil_retire_kernel(struct vigil *vigil);
