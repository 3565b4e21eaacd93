#include "vmm/linux/memory_use.h"

#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/types.h"
#include "vmm/linux/variables.h"

#define MOST_NODES 1024
#define MOST_ZONES 16
#define MOST_BLOCK_DEVICES 65536
/* More than any machine has, and few enough that sums of them in bytes do not overflow. */
#define MOST_PAGES (1LL << 40)
#define KIB 1024
/* Linux 6.1 pins 9 MiB with no module loaded. All of a large cache would rule out busy guests. */
#define MOST_PINNED_SLAB (32 * MIB)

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

	gva_t nodes, only_node, online_nodes;
	uint32_t node_mask_size, zone_size;
	struct field zones, reserve, low_mark, boost;

	gva_t block_devices; /* the variable that points to their superblock */
	struct field inodes, inode_link, mapping, cached_pages;
};

/* What the kernel keeps back from processes, in pages. */
struct reserves {
	int64_t total;
	int64_t low_marks;
};

struct buffer_count {
	struct reader *reader;
	const struct memory_counters *counters;
	uint64_t pages;
};

/* The address of `array[name]`, or 0. */
static gva_t element(const struct kernel *kernel, gva_t array, const char *type_name,
		     const char *name, uint64_t size)
{
	struct type type;
	int64_t index;

	return array && type_find(kernel, type_name, &type) && enumerator_of(type, name, &index) ?
		       array + index * size :
		       0;
}

static void find_nodes(const struct kernel *kernel, struct memory_counters *out)
{
	struct field marks = field_find(kernel, "zone", "_watermark");
	struct type mask;

	out->nodes = core_symbol(kernel, "node_data");
	out->only_node = core_symbol(kernel, "contig_page_data");
	if (type_find(kernel, "nodemask_t", &mask))
		out->node_mask_size = MIN(type_size(mask), MOST_NODES / 8);
	out->online_nodes = element(kernel, core_symbol(kernel, "node_states"), "enum node_states",
				    "N_ONLINE", out->node_mask_size);
	out->zones = field_find(kernel, "pglist_data", "node_zones");
	out->zone_size = struct_size(kernel, "zone");
	out->reserve = field_find(kernel, "pglist_data", "totalreserve_pages");
	out->boost = field_find(kernel, "zone", "watermark_boost");
	/* WMARK_LOW is the second. */
	if (marks.size > 2 * sizeof(uint64_t))
		out->low_mark = (struct field){ marks.offset + sizeof(uint64_t), sizeof(uint64_t) };
}

struct memory_counters *memory_counters_find(const struct kernel *kernel)
{
	struct memory_counters *out = allocate(1, sizeof(*out));

	if (!out)
		return NULL;
	out->addresses[COUNTER_TOTAL] = core_symbol(kernel, "_totalram_pages");
	out->addresses[COUNTER_FREE] = element(kernel, core_symbol(kernel, "vm_zone_stat"),
					       "enum zone_stat_item", "NR_FREE_PAGES", 8);
	for (size_t i = COUNTER_FILE; i < COUNTERS; i++)
		out->addresses[i] = element(kernel, core_symbol(kernel, "vm_node_stat"),
					    "enum node_stat_item", node_items[i], 8);
	if (!out->addresses[COUNTER_PAGE_TABLES])
		out->addresses[COUNTER_PAGE_TABLES] =
			element(kernel, core_symbol(kernel, "vm_zone_stat"), "enum zone_stat_item",
				"NR_PAGETABLE", 8);
	out->swap_cache_turnover = core_symbol(kernel, "swap_cache_info");
	out->has_swap = core_symbol(kernel, "si_swapinfo");
	out->addresses[COUNTER_SWAP_FREE] = core_symbol(kernel, "nr_swap_pages");
	out->addresses[COUNTER_SWAP_TOTAL] = variable_find(kernel, VARIABLE_SWAP_TOTAL);
	find_nodes(kernel, out);
	out->block_devices = core_symbol(kernel, "blockdev_superblock");
	out->inodes = field_find(kernel, "super_block", "s_inodes");
	out->inode_link = field_find(kernel, "inode", "i_sb_list");
	out->mapping = field_find(kernel, "inode", "i_mapping");
	out->cached_pages = field_find(kernel, "address_space", "nrpages");
	return out;
}

/* A sum can be below 0 while the CPUs hold back their parts. */
static int64_t read_count(struct reader *reader, gva_t address)
{
	int64_t count;

	if (!address || reader_read(reader, address, &count, sizeof(count)) || count > MOST_PAGES)
		return -1;
	return MAX(count, 0);
}

static bool add_node(struct reader *reader, const struct memory_counters *counters, gva_t node,
		     struct reserves *sum)
{
	size_t zones = MIN(counters->zones.size / counters->zone_size, MOST_ZONES);
	int64_t reserve = read_count(reader, node + counters->reserve.offset);

	for (size_t i = 0; i < zones; i++) {
		gva_t zone = node + counters->zones.offset + i * counters->zone_size;

		sum->low_marks += (int64_t)((reader_field(reader, zone, counters->low_mark) +
					     reader_field(reader, zone, counters->boost)) %
					    MOST_PAGES);
	}
	sum->total += reserve;
	return reserve >= 0;
}

static bool read_reserves(struct reader *reader, const struct memory_counters *counters,
			  struct reserves *out)
{
	uint8_t online[MOST_NODES / 8];
	gva_t node;

	if (!counters->zone_size || !counters->reserve.size || !counters->low_mark.size)
		return false;
	if (counters->only_node)
		return add_node(reader, counters, counters->only_node, out);
	if (!counters->nodes || !counters->online_nodes ||
	    reader_read(reader, counters->online_nodes, online, counters->node_mask_size))
		return false;
	for (size_t i = 0; i < 8UL * counters->node_mask_size; i++) {
		if (online[i / 8] >> i % 8 & 1 &&
		    (reader_read(reader, counters->nodes + i * sizeof(node), &node, sizeof(node)) ||
		     !add_node(reader, counters, node, out)))
			return false;
	}
	return true;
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
	struct reserves reserves = { 0 };

	if (!read_reserves(reader, counters, &reserves))
		return -1;
	return subtract(add(pages[COUNTER_FREE], add(files, objects)),
			reserves.total + MIN(files / 2, reserves.low_marks) +
				MIN(objects / 2, reserves.low_marks));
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

	return turnover ? subtract(read_count(reader, turnover), read_count(reader, turnover + 8)) :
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
		pages[i] = read_count(reader, counters->addresses[i]);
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

static uint64_t read_bytes(const struct kernel *kernel, const char *array, const char *type,
			   const char *item)
{
	int64_t pages = read_count(&(struct reader){ .kernel = kernel },
				   element(kernel, core_symbol(kernel, array), type, item, 8));

	return MAX(pages, 0) * kernel_page_size(kernel);
}

uint64_t memory_in_doubt(const struct kernel *kernel)
{
	uint64_t slab = read_bytes(kernel, "vm_node_stat", "enum node_stat_item",
				   node_items[COUNTER_SLAB_RECLAIMABLE]);

	return MIN(slab, MOST_PINNED_SLAB) +
	       read_bytes(kernel, "vm_zone_stat", "enum zone_stat_item", "NR_FREE_CMA_PAGES");
}
