/* What a guest uses its memory for, as /proc/meminfo tells it. */
#pragma once

#include "vmm/linux/live_list.h"

enum memory_kind {
	MEMORY_TOTAL,
	MEMORY_FREE,
	MEMORY_AVAILABLE,
	MEMORY_BUFFERS,
	MEMORY_CACHED, /* includes MEMORY_SHARED */
	MEMORY_SHARED,
	MEMORY_DIRTY,
	MEMORY_ANONYMOUS,
	MEMORY_SLAB_RECLAIMABLE,
	MEMORY_SLAB_UNRECLAIMABLE,
	MEMORY_PAGE_TABLES,
	MEMORY_KERNEL_STACKS,
	MEMORY_OTHER, /* in use, and under none of those headings: huge pages, a balloon, drivers */
	MEMORY_SWAP_TOTAL,
	MEMORY_SWAP_FREE,
	MEMORY_KINDS,
};

/* In bytes; -1 where there is no telling. */
struct memory_use {
	int64_t bytes[MEMORY_KINDS];
};

/* Malloc'ed: where this kernel keeps its counts. */
struct memory_counters *memory_counters_find(const struct kernel *kernel);

/* Fails if not even the total can be read. `out` is filled in any case. */
int memory_use_read(struct reader *reader, const struct memory_counters *counters,
		    struct memory_use *out);
