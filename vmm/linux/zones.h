/* The page allocator's counters, and its zones on every node. */
#pragma once

#include "vmm/linux/live_list.h"

/* More than any machine has, and few enough that sums of them in bytes do not overflow. */
#define MOST_PAGES (1LL << 40)

struct zone_layout {
	gva_t nodes, only_node, online_nodes;
	uint32_t node_mask_size, zone_size;
	struct field zones, reserve;
	/* In a zone: */
	struct field min_mark, low_mark, boost, kept_back;
	struct field free, free_cma, active_file, inactive_file;
	int64_t last_unmovable; /* the zones after this one serve only movable data */
};

/* In pages. */
struct zone_sums {
	int64_t reserves; /* kept back from processes */
	int64_t low_marks;
	/*
	 * What the kernel can take for itself before it kills a process, if no slab gives way:
	 * free pages above the min watermark, and page cache. -1 where there is no telling.
	 */
	int64_t headroom;
};

void zone_layout_find(const struct kernel *kernel, struct zone_layout *out);
bool zones_sum(struct reader *reader, const struct zone_layout *layout, struct zone_sums *out);

/* The address of the count of all zones or nodes that has this enumerator, or 0. */
gva_t zone_counter(const struct kernel *kernel, const char *item);
gva_t node_counter(const struct kernel *kernel, const char *item);

/* -1 if it cannot be read. */
int64_t page_count(struct reader *reader, gva_t address);
