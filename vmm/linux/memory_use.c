#include "vmm/linux/memory_use.h"

#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/types.h"
#include "vmm/linux/variables.h"
#include "vmm/linux/zones.h"

#define MOST_BLOCK_DEVICES 65536
#define KIB 1024

enum counter {
	COUNTER_TOTAL,
	COUNTER_FREE,
	COUNTER_SWAP_TOTAL,
	COUNTER_SWAP_FREE,
	/* These are summed over the nodes: */
	COUNTER_FILE,
	COUNTER_ACTIVE_FILE,
	COUNTER_INACTIVE_FILE,
	COUNTER_SWAP_CACHE,
	COUNTER_SHARED,
	COUNTER_DIRTY,
	COUNTER_ANONYMOUS,
	COUNTER_SLAB_RECLAIMABLE,
	COUNTER_SLAB_UNRECLAIMABLE,
	COUNTER_OTHER_RECLAIMABLE,
	COUNTER_PAGE_TABLES,
	COUNTER_STACKS_KIB,
	COUNTERS,
};

static const char *const node_items[COUNTERS] = {
	[COUNTER_FILE] = "NR_FILE_PAGES",
	[COUNTER_ACTIVE_FILE] = "NR_ACTIVE_FILE",
	[COUNTER_INACTIVE_FILE] = "NR_INACTIVE_FILE",
	[COUNTER_SWAP_CACHE] = "NR_SWAPCACHE",
	[COUNTER_SHARED] = "NR_SHMEM",
	[COUNTER_DIRTY] = "NR_FILE_DIRTY",
	[COUNTER_ANONYMOUS] = "NR_ANON_MAPPED",
	/* In spite of their names, the sums of these two are in pages. */
	[COUNTER_SLAB_RECLAIMABLE] = "NR_SLAB_RECLAIMABLE_B",
	[COUNTER_SLAB_UNRECLAIMABLE] = "NR_SLAB_UNRECLAIMABLE_B",
	[COUNTER_OTHER_RECLAIMABLE] = "NR_KERNEL_MISC_RECLAIMABLE",
	[COUNTER_PAGE_TABLES] = "NR_PAGETABLE",
	[COUNTER_STACKS_KIB] = "NR_KERNEL_STACK_KB",
};

struct memory_counters {
	gva_t addresses[COUNTERS]; /* 0 where missing */
	bool has_swap;
	gva_t swap_cache_turnover; /* the pages ever added to it, and those deleted */

	struct zone_layout zones;

	gva_t block_devices; /* the variable that points to their superblock */
	struct field inodes, inode_link, mapping, cached_pages;
};

struct buffer_count {
	struct reader *reader;
	const struct memory_counters *counters;
	uint64_t pages;
};

struct memory_counters *memory_counters_find(const struct kernel *kernel)
{
	struct memory_counters *out = allocate(1, sizeof(*out));

	if (!out)
		return NULL;
	out->addresses[COUNTER_TOTAL] = core_symbol(kernel, "_totalram_pages");
	out->addresses[COUNTER_FREE] = zone_counter(kernel, "NR_FREE_PAGES");
	for (size_t i = COUNTER_FILE; i < COUNTERS; i++)
		out->addresses[i] = node_counter(kernel, node_items[i]);
	if (!out->addresses[COUNTER_PAGE_TABLES])
		out->addresses[COUNTER_PAGE_TABLES] = zone_counter(kernel, "NR_PAGETABLE");
	out->swap_cache_turnover = core_symbol(kernel, "swap_cache_info");
	out->has_swap = core_symbol(kernel, "si_swapinfo");
	out->addresses[COUNTER_SWAP_FREE] = core_symbol(kernel, "nr_swap_pages");
	out->addresses[COUNTER_SWAP_TOTAL] = variable_find(kernel, VARIABLE_SWAP_TOTAL);
	zone_layout_find(kernel, &out->zones);
	out->block_devices = core_symbol(kernel, "blockdev_superblock");
	out->inodes = field_find(kernel, "super_block", "s_inodes");
	out->inode_link = field_find(kernel, "inode", "i_sb_list");
	out->mapping = field_find(kernel, "inode", "i_mapping");
	out->cached_pages = field_find(kernel, "address_space", "nrpages");
	return out;
}

static int64_t add(int64_t a, int64_t b)
{
	return a < 0 || b < 0 ? -1 : a + b;
}

static int64_t subtract(int64_t a, int64_t b)
{
	return a < 0 || b < 0 ? -1 : MAX(a - b, 0);
}

/* As si_mem_available() reckons: of each cache, a half or the low watermarks have to stay. */
static int64_t available_pages(struct reader *reader, const struct memory_counters *counters,
			       const int64_t *pages)
{
	int64_t files = add(pages[COUNTER_ACTIVE_FILE], pages[COUNTER_INACTIVE_FILE]);
	int64_t objects = add(pages[COUNTER_SLAB_RECLAIMABLE], pages[COUNTER_OTHER_RECLAIMABLE]);
	struct zone_sums sums;

	if (!zones_sum(reader, &counters->zones, &sums))
		return -1;
	return subtract(add(pages[COUNTER_FREE], add(files, objects)),
			sums.reserves + MIN(files / 2, sums.low_marks) +
				MIN(objects / 2, sums.low_marks));
}

static int count_device(void *context, gva_t link)
{
	struct buffer_count *count = context;
	const struct memory_counters *counters = count->counters;
	gva_t mapping =
		reader_field(count->reader, link - counters->inode_link.offset, counters->mapping);

	count->pages += reader_field(count->reader, mapping, counters->cached_pages);
	return 0;
}

static int64_t buffer_pages(struct reader *reader, const struct memory_counters *counters)
{
	struct buffer_count count = { reader, counters, 0 };
	gva_t super = kernel_number(reader->kernel, counters->block_devices, sizeof(super));

	if (!super || !counters->inodes.size || !counters->cached_pages.size ||
	    list_walk(reader->kernel, super + counters->inodes.offset, MOST_BLOCK_DEVICES,
		      count_device, &count))
		return -1;
	return count.pages > MOST_PAGES ? -1 : (int64_t)count.pages;
}

/* For a kernel whose nodes do not count them. */
static int64_t swap_cache_pages(struct reader *reader, const struct memory_counters *counters)
{
	gva_t turnover = counters->swap_cache_turnover;

	return turnover ? subtract(page_count(reader, turnover), page_count(reader, turnover + 8)) :
			  -1;
}

static int64_t other_pages(const int64_t *pages, int64_t page_size)
{
	static const enum counter known[] = { COUNTER_FREE,
					      COUNTER_FILE,
					      COUNTER_ANONYMOUS,
					      COUNTER_SLAB_RECLAIMABLE,
					      COUNTER_SLAB_UNRECLAIMABLE,
					      COUNTER_PAGE_TABLES };
	int64_t stacks = pages[COUNTER_STACKS_KIB];
	int64_t rest = subtract(pages[COUNTER_TOTAL], stacks < 0 ? -1 : stacks * KIB / page_size);

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		rest = subtract(rest, pages[known[i]]);
	return rest;
}

int memory_use_read(struct reader *reader, const struct memory_counters *counters,
		    struct memory_use *out)
{
	int64_t page_size = (int64_t)kernel_page_size(reader->kernel), pages[COUNTERS];
	int64_t buffers = buffer_pages(reader, counters);

	for (size_t i = 0; i < COUNTERS; i++)
		pages[i] = page_count(reader, counters->addresses[i]);
	if (!counters->has_swap)
		pages[COUNTER_SWAP_TOTAL] = pages[COUNTER_SWAP_FREE] = 0;
	if (!counters->addresses[COUNTER_SWAP_CACHE])
		pages[COUNTER_SWAP_CACHE] =
			pages[COUNTER_SWAP_TOTAL] ? swap_cache_pages(reader, counters) : 0;
	*out = (struct memory_use){ {
		[MEMORY_TOTAL] = pages[COUNTER_TOTAL],
		[MEMORY_FREE] = pages[COUNTER_FREE],
		[MEMORY_AVAILABLE] = available_pages(reader, counters, pages),
		[MEMORY_BUFFERS] = buffers,
		[MEMORY_CACHED] =
			subtract(pages[COUNTER_FILE], add(pages[COUNTER_SWAP_CACHE], buffers)),
		[MEMORY_SHARED] = pages[COUNTER_SHARED],
		[MEMORY_DIRTY] = pages[COUNTER_DIRTY],
		[MEMORY_ANONYMOUS] = pages[COUNTER_ANONYMOUS],
		[MEMORY_SLAB_RECLAIMABLE] = pages[COUNTER_SLAB_RECLAIMABLE],
		[MEMORY_SLAB_UNRECLAIMABLE] = pages[COUNTER_SLAB_UNRECLAIMABLE],
		[MEMORY_PAGE_TABLES] = pages[COUNTER_PAGE_TABLES],
		[MEMORY_KERNEL_STACKS] = pages[COUNTER_STACKS_KIB],
		[MEMORY_OTHER] = other_pages(pages, page_size),
		[MEMORY_SWAP_TOTAL] = pages[COUNTER_SWAP_TOTAL],
		[MEMORY_SWAP_FREE] = pages[COUNTER_SWAP_FREE],
	} };
	for (size_t i = 0; i < MEMORY_KINDS; i++) {
		if (out->bytes[i] > 0)
			out->bytes[i] *= i == MEMORY_KERNEL_STACKS ? KIB : page_size;
	}
	return out->bytes[MEMORY_TOTAL] > 0 ? 0 :
					      error_set("cannot read the kernel's counts of pages");
}
