#include "vmm/linux/spare_memory.h"

/*
 * So much slab is never counted, which keeps a small guest well clear of its min watermark. Linux
 * 6.1 pins 9 MiB with no module loaded. All of a large cache would rule out busy guests.
 */
#define DOUBTED_SLAB (32 * MIB)

void spare_counters_find(const struct kernel *kernel, struct spare_counters *out)
{
	out->slab = node_counter(kernel, "NR_SLAB_RECLAIMABLE_B");
	out->free_cma = zone_counter(kernel, "NR_FREE_CMA_PAGES");
	zone_layout_find(kernel, &out->zones);
}

uint64_t spare_pages(const struct kernel *kernel, const struct spare_counters *counters,
		     uint64_t available)
{
	struct reader reader = { .kernel = kernel };
	int64_t slab = page_count(&reader, counters->slab);
	int64_t cma = page_count(&reader, counters->free_cma);
	uint64_t doubted =
		MIN((uint64_t)MAX(slab, 0), DOUBTED_SLAB / kernel_page_size(kernel)) + MAX(cma, 0);
	struct zone_sums sums;

	available -= MIN(available, doubted);
	if (!zones_sum(&reader, &counters->zones, &sums) || sums.headroom < 0)
		return available;
	return MIN(available, (uint64_t)sums.headroom);
}
