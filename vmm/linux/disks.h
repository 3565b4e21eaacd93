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
	gva_t whole; /* its struct gendisk */
	uint32_t partition; /* 0 for a whole disk */
	size_t age; /* of the whole disk, by rank */
	uint64_t sectors;
	struct disk_counts counts;
};

struct disks {
	VECTOR(struct disk) list; /* oldest first, each with its partitions behind it */
};

/* Malloc'ed: where this kernel keeps them. NULL if there is no telling. */
struct disk_layout *disk_layout_find(const struct kernel *kernel);

/* Replaces `out`. */
int disks_read(const struct kernel *kernel, const struct disk_layout *layout, struct disks *out);
