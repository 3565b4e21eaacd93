/* The guest's kernel log. */
#pragma once

#include "vmm/linux/kernel.h"

struct printk_record {
	uint64_t sequence;
	uint64_t ts; /* nanoseconds */
	uint8_t level;
	uint8_t facility; /* 0 for the kernel's own lines, which user space cannot forge */
	const char *text; /* raw guest bytes, valid during the callback */
	size_t length;
};

/*
 * Calls `each` for the complete records from `*sequence` on, and moves `*sequence` past them.
 * Start at 0. With nothing new it costs a few small reads, so it can be polled.
 */
int printk_read(const struct kernel *kernel, uint64_t *sequence,
		void (*each)(void *context, const struct printk_record *record), void *context);

/* The whole log as it is now, with the lines that are unfinished and those behind them. */
int printk_read_all(const struct kernel *kernel,
		    void (*each)(void *context, const struct printk_record *record), void *context);

/*
 * A copy of a settled kernel without the megabytes of its symbols and types. It serves only for
 * printk_read(), kernel_release(), kernel_arch() and kernel_close().
 */
struct kernel *printk_lean_kernel(const struct kernel *kernel);
