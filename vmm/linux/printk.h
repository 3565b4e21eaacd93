/* The guest's kernel log. */
#pragma once

#include "vmm/base/progress.h"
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

/* A pass over the log as it was at the first step. Zero it to begin. */
struct printk_pass {
	uint64_t sequence;
	uint64_t end;
};

/* Reads a few records. Unlike printk_read(), it takes unfinished lines and those behind them. */
enum progress printk_pass_step(const struct kernel *kernel, struct printk_pass *pass,
			       void (*each)(void *context, const struct printk_record *record),
			       void *context);

/* Malloc'ed: all that reading the log takes from a kernel's symbols and types. */
struct printk_ring *printk_layout_find(const struct kernel *kernel);
