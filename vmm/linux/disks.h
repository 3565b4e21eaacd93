/* The guest's disks and partitions, as /proc/partitions and /proc/diskstats tell them. */
#pragma once

#include "vmm/base/util.h"
#include "vmm/linux/memory.h"

enum disk_operation {
	DISK_READ,
	DISK_WRITE,
	DISK_DISCARD,
	DISK_FLUSH,
	DISK_OPERATIONS,
};

struct disk_counts {
	uint64_t requests[DISK_OPERATIONS];
	uint64_t merges[DISK_OPERATIONS];
	uint64_t sectors[DISK_OPERATIONS];
	uint64_t ns[DISK_OPERATIONS];
	int64_t in_flight;
	uint64_t busy_ms;
};

struct disk {
	char name[48]; /* printable, and without a space */
	uint32_t major, minor;
	bool is_partition;
	uint64_t sectors;
	struct disk_counts counts;
};

struct disks {
	VECTOR(struct disk) list; /* oldest first */
};

/* Malloc'ed: where this kernel keeps them. NULL if there is no telling. */
struct disk_layout *disk_layout_find(const struct kernel *kernel);

/* Replaces `out`. */
int disks_read(const struct kernel *kernel, const struct disk_layout *layout, struct disks *out);
