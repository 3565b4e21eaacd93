/* Each block device has an inode in a file system of the kernel's own. */
#include "vmm/linux/disks.h"

#include <ctype.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/linux/context.h"
#include "vmm/linux/live_list.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/timekeeper.h"

#define MOST_DEVICES 4096
#define MOST_COUNTS_SIZE 512
#define MINOR_BITS 20
#define SECTOR_SIZE 512
#define DISK_NAME_SIZE 32

struct disk_layout {
	gva_t head;
	uint32_t link; /* from the start of a device */
	struct field is_hashed, size, number, partition, disk, counts; /* likewise */
	struct field name;
	uint32_t counts_size;
	struct field requests, merges, sectors, ns, in_flight, busy_ticks;
	uint64_t ticks_per_second;
};

struct walk {
	struct reader reader;
	const struct disk_layout *layout;
	VECTOR(gva_t) bases; /* of the CPUs */
	struct disks *out;
};

/* HZ is a macro, but the timekeeper knows how long a tick is. */
static uint64_t find_tick_rate(const struct kernel *kernel)
{
	struct timekeeper timekeeper;

	if (timekeeper_find(kernel, &timekeeper))
		return 0;

	uint64_t tick = member_read(kernel, timekeeper.address, "timekeeper", "raw_interval") >>
			member_read(kernel, timekeeper.address, "timekeeper", "tkr_raw.shift") % 64;

	return tick ? (NS_PER_SECOND + tick / 2) / tick : 0;
}

static bool find_counts(const struct kernel *kernel, struct disk_layout *out)
{
	const struct {
		struct field *field;
		const char *name;
		size_t words;
	} members[] = {
		{ &out->requests, "ios", DISK_OPERATIONS },
		{ &out->merges, "merges", DISK_OPERATIONS },
		{ &out->sectors, "sectors", DISK_OPERATIONS },
		{ &out->ns, "nsecs", DISK_OPERATIONS },
		{ &out->in_flight, "in_flight", 2 },
		{ &out->busy_ticks, "io_ticks", 1 },
	};

	out->counts_size = struct_size(kernel, "disk_stats");
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		*members[i].field = field_find(kernel, "disk_stats", members[i].name);
		if (!field_fits(*members[i].field, MIN(out->counts_size, MOST_COUNTS_SIZE)) ||
		    members[i].field->size < members[i].words * sizeof(uint64_t))
			return false;
	}
	out->ticks_per_second = find_tick_rate(kernel);
	return out->counts_size <= MOST_COUNTS_SIZE && out->ticks_per_second;
}

struct disk_layout *disk_layout_find(const struct kernel *kernel)
{
	struct disk_layout *out = allocate(1, sizeof(*out));
	gva_t super = kernel_number(kernel, core_symbol(kernel, "blockdev_superblock"), 8);

	if (!out)
		return NULL;
	out->head = super + field_find(kernel, "super_block", "s_inodes").offset;
	out->link = field_find(kernel, "bdev_inode", "vfs_inode.i_sb_list").offset;
	out->is_hashed = field_find(kernel, "bdev_inode", "vfs_inode.i_hash.pprev");
	out->size = field_find(kernel, "bdev_inode", "vfs_inode.i_size");
	out->number = field_find(kernel, "bdev_inode", "bdev.bd_dev");
	out->disk = field_find(kernel, "bdev_inode", "bdev.bd_disk");
	out->counts = field_find(kernel, "bdev_inode", "bdev.bd_stats");
	out->name = field_find(kernel, "gendisk", "disk_name");
	/* Later kernels keep it in the lowest byte of the flags. */
	out->partition = field_find(kernel, "bdev_inode", "bdev.bd_partno");
	if (!out->partition.size)
		out->partition = field_find(kernel, "bdev_inode", "bdev.__bd_flags");
	out->partition.size = MIN(out->partition.size, 1);
	if (super && out->link && out->is_hashed.size && out->size.size && out->number.size &&
	    out->disk.size && out->counts.size && out->name.size && out->partition.size &&
	    find_counts(kernel, out))
		return out;
	free(out);
	error_of(ERROR_UNSUPPORTED, "the guest's block devices are in no known form");
	return NULL;
}

static uint64_t element(const uint8_t *copy, struct field array, size_t index)
{
	return number_at(copy + array.offset + index * sizeof(uint64_t), sizeof(uint64_t));
}

static int read_counts(struct walk *walk, gva_t counts, struct disk_counts *out)
{
	const struct disk_layout *layout = walk->layout;
	uint64_t ticks = 0, in_flight = 0;
	uint8_t copy[MOST_COUNTS_SIZE];

	for (size_t cpu = 0; cpu < walk->bases.count; cpu++) {
		if (reader_read(&walk->reader, counts + walk->bases.items[cpu], copy,
				layout->counts_size))
			return -1;
		for (size_t i = 0; i < DISK_OPERATIONS; i++) {
			out->requests[i] += element(copy, layout->requests, i);
			out->merges[i] += element(copy, layout->merges, i);
			out->sectors[i] += element(copy, layout->sectors, i);
			out->ns[i] += element(copy, layout->ns, i);
		}
		in_flight +=
			element(copy, layout->in_flight, 0) + element(copy, layout->in_flight, 1);
		ticks += element(copy, layout->busy_ticks, 0);
	}
	out->in_flight = MAX((int64_t)in_flight, 0);
	out->busy_ms = ticks * (NS_PER_SECOND / NS_PER_MS) / layout->ticks_per_second;
	return 0;
}

static int read_name(struct walk *walk, struct disk *disk)
{
	const struct disk_layout *layout = walk->layout;
	size_t length = 0;

	if (reader_read(&walk->reader, disk->whole + layout->name.offset, disk->name,
			DISK_NAME_SIZE))
		return -1;
	while (length < DISK_NAME_SIZE && isascii(disk->name[length]) &&
	       isgraph(disk->name[length]))
		length++;
	disk->name[length] = '\0';
	if (length && disk->partition)
		snprintf(disk->name + length, sizeof(disk->name) - length, "%s%u",
			 isdigit(disk->name[length - 1]) ? "p" : "", disk->partition);
	return length ? 0 : error_set("a disk has no name");
}

/* An inode is in the hash table from when its device is added until that is deleted. */
static int add_device(void *context, gva_t link)
{
	struct walk *walk = context;
	const struct disk_layout *layout = walk->layout;
	struct reader *reader = &walk->reader;
	gva_t device = link - layout->link;
	uint32_t number = reader_field(reader, device, layout->number);
	struct disk disk = { .major = number >> MINOR_BITS,
			     .minor = number & ((1U << MINOR_BITS) - 1),
			     .whole = reader_field(reader, device, layout->disk),
			     .partition = reader_field(reader, device, layout->partition),
			     .age = walk->out->list.count,
			     .sectors = reader_field(reader, device, layout->size) / SECTOR_SIZE };

	if (!number || !reader_field(reader, device, layout->is_hashed))
		return 0;
	if (read_name(walk, &disk) ||
	    read_counts(walk, reader_field(reader, device, layout->counts), &disk.counts))
		return -1;
	return vector_push(&walk->out->list, disk);
}

static int disk_compare(const void *a, const void *b)
{
	const struct disk *left = a, *right = b;

	return order_of(right->age, left->age) ?: order_of(left->partition, right->partition);
}

/* The kernel's list has the newest first, so a disk comes after its partitions. */
static void sort(struct disks *disks)
{
	if (!disks->list.count)
		return;

	struct disk *end = disks->list.items + disks->list.count;

	for (struct disk *disk = disks->list.items; disk < end; disk++) {
		const struct disk *whole = disk;

		while (whole < end && (whole->partition || whole->whole != disk->whole))
			whole++;
		if (whole < end)
			disk->age = whole->age;
	}
	qsort(disks->list.items, disks->list.count, sizeof(struct disk), disk_compare);
}

int disks_read(const struct kernel *kernel, const struct disk_layout *layout, struct disks *out)
{
	struct walk walk = { { .kernel = kernel }, layout, .out = out };
	int cpus = cpus_possible(kernel);
	int result = cpus < 0 ? -1 : 0;

	out->list.count = 0;
	for (int cpu = 0; !result && cpu < cpus; cpu++)
		result = vector_push(&walk.bases, per_cpu_base(kernel, cpu));
	result = result ?: list_walk(kernel, layout->head, MOST_DEVICES, add_device, &walk);
	free(walk.bases.items);
	sort(out);
	return result;
}
