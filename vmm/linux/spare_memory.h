/* How much of a guest's MemAvailable its kernel is sure to get for itself. */
#pragma once

#include "vmm/linux/zones.h"

struct spare_counters {
	gva_t slab, free_cma;
	struct zone_layout zones;
};

void spare_counters_find(const struct kernel *kernel, struct spare_counters *out);

/*
 * In pages, of the `available` that si_mem_available() gave. That figure includes "reclaimable"
 * objects that tracefs and tmpfs pin, and pages that serve only movable data.
 */
uint64_t spare_pages(const struct kernel *kernel, const struct spare_counters *counters,
		     uint64_t available);
