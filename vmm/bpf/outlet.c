#include "vmm/bpf/outlet_writer.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/numbers.h"
#include "vmm/bpf/shared_memory.h"

#define LARGEST_PERF_BUFFER (1024 * MIB)
#define RECORD_ALIGNMENT 8

struct outlet {
	unsigned int references;
	struct shared_memory memory;
	uint8_t *data;
	size_t size; /* of the data: a power of two, or 0 before a perf buffer is sized */
	uint64_t head; /* the tool gets only a copy */
	uint64_t *shown_head;
	const uint64_t *tail;
	uint64_t lost;
	uint64_t lost_untold; /* in a perf buffer, by a record */
	int bell;
};

struct sample_start {
	struct perf_event_header header;
	uint32_t size;
};

struct loss_record {
	struct perf_event_header header;
	uint64_t id;
	uint64_t count;
};

static struct outlet *create(void)
{
	struct outlet *outlet = allocate(1, sizeof(*outlet));

	if (outlet)
		*outlet = (struct outlet){ .references = 1, .bell = -1 };
	return outlet;
}

struct outlet *outlet_hold(struct outlet *outlet)
{
	outlet->references++;
	return outlet;
}

void outlet_release(struct outlet *outlet)
{
	if (!outlet || --outlet->references)
		return;
	shared_memory_free(&outlet->memory);
	free(outlet);
}

int outlet_memory(const struct outlet *outlet)
{
	return outlet->memory.descriptor;
}

uint64_t outlet_lost(const struct outlet *outlet)
{
	return outlet->lost;
}

/* Any number at all, if the tool has written nonsense. */
static uint64_t unread(const struct outlet *outlet)
{
	return outlet->head - __atomic_load_n(outlet->tail, __ATOMIC_ACQUIRE);
}

bool outlet_has_records(const struct outlet *outlet)
{
	return outlet->size && unread(outlet);
}

static bool has_room(const struct outlet *outlet, size_t size)
{
	return size < outlet->size && unread(outlet) < outlet->size - size;
}

static void show_head(struct outlet *outlet)
{
	__atomic_store_n(outlet->shown_head, outlet->head, __ATOMIC_RELEASE);
}

bool outlet_set_bell(struct outlet *outlet, int bell)
{
	bool was_waiting = outlet->bell >= 0;

	outlet->bell = bell;
	return was_waiting;
}

/* A bell that takes no byte is tried again at the next record. */
static void ring_bell(struct outlet *outlet)
{
	if (outlet->bell >= 0 && write(outlet->bell, "", 1) == 1)
		outlet->bell = -1;
}

/* The tool maps it before we learn the size, so the file is as long as the largest. */
struct outlet *outlet_create_perf(void)
{
	struct outlet *outlet = create();

	if (outlet && shared_memory_create(&outlet->memory, "perf-buffer",
					   getpagesize() + LARGEST_PERF_BUFFER)) {
		outlet_release(outlet);
		return NULL;
	}
	return outlet;
}

int outlet_size_perf(struct outlet *outlet, uint64_t length)
{
	uint64_t page = getpagesize(), size = length - page;

	if (outlet->size && size == outlet->size)
		return 0;
	if (outlet->size || size < page || size > LARGEST_PERF_BUFFER || !powerof2(size)) {
		error_of(ERROR_USAGE,
			 "a perf buffer is mapped once, with one page and a power of two of "
			 "pages up to %llu MiB",
			 LARGEST_PERF_BUFFER / MIB);
		return -EINVAL;
	}

	int result = shared_memory_map(&outlet->memory, length);

	if (result)
		return result;

	struct perf_event_mmap_page *control = (void *)outlet->memory.bytes;

	control->data_offset = page;
	control->data_size = size;
	outlet->shown_head = (uint64_t *)&control->data_head;
	outlet->tail = (uint64_t *)&control->data_tail;
	outlet->data = outlet->memory.bytes + page;
	outlet->size = size;
	return 0;
}

static void append_wrapping(struct outlet *outlet, const void *bytes, size_t size)
{
	size_t at = outlet->head & (outlet->size - 1), first = MIN(size, outlet->size - at);

	memcpy(outlet->data + at, bytes, first);
	memcpy(outlet->data, (const uint8_t *)bytes + first, size - first);
	outlet->head += size;
}

int outlet_put_sample(struct outlet *outlet, const void *data, size_t size)
{
	static const uint8_t padding[RECORD_ALIGNMENT];
	size_t total = align_up(sizeof(struct sample_start) + size, RECORD_ALIGNMENT);
	struct sample_start start = { { PERF_RECORD_SAMPLE, PERF_RECORD_MISC_KERNEL, total },
				      total - sizeof(start) };
	struct loss_record loss = { { PERF_RECORD_LOST, 0, sizeof(loss) }, 0, outlet->lost_untold };
	size_t loss_size = loss.count ? sizeof(loss) : 0;

	if (total > UINT16_MAX || !has_room(outlet, loss_size + total)) {
		outlet->lost++;
		outlet->lost_untold++;
		return total > UINT16_MAX ? -E2BIG : -ENOSPC;
	}
	append_wrapping(outlet, &loss, loss_size);
	append_wrapping(outlet, &start, sizeof(start));
	append_wrapping(outlet, data, size);
	append_wrapping(outlet, padding, start.size - size);
	outlet->lost_untold = 0;
	show_head(outlet);
	ring_bell(outlet);
	return 0;
}

/*
 * A page for the tail, one for the head, and the data twice. The kernel's two halves are the same
 * pages. Ours are not, which no reader sees, since it reads a record on from its header.
 */
int outlet_create_ring(size_t size, struct outlet **out)
{
	size_t page = getpagesize(), length = 2 * (page + size);
	struct outlet *outlet = create();

	if (!outlet)
		return -ENOMEM;

	int result = shared_memory_create(&outlet->memory, "ring-buffer", length);

	result = result ?: shared_memory_map(&outlet->memory, length);
	if (result) {
		outlet_release(outlet);
		return result;
	}
	outlet->tail = (uint64_t *)outlet->memory.bytes;
	outlet->shown_head = (uint64_t *)(outlet->memory.bytes + page);
	outlet->data = outlet->memory.bytes + 2 * page;
	outlet->size = size;
	*out = outlet;
	return 0;
}

static void set_length(uint8_t *record, uint32_t length)
{
	__atomic_store_n((uint32_t *)(record - BPF_RINGBUF_HDR_SZ), length, __ATOMIC_RELEASE);
}

void *outlet_reserve(struct outlet *outlet, uint64_t size)
{
	size_t total = align_up(BPF_RINGBUF_HDR_SZ + size, RECORD_ALIGNMENT);

	if (size >= MIN(outlet->size, BPF_RINGBUF_DISCARD_BIT) || !has_room(outlet, total)) {
		outlet->lost++;
		return NULL;
	}

	uint8_t *record = outlet->data + (outlet->head & (outlet->size - 1)) + BPF_RINGBUF_HDR_SZ;

	set_length(record, size | BPF_RINGBUF_BUSY_BIT);
	outlet->head += total;
	show_head(outlet);
	return record;
}

/* A discarded record rings too, since only the tool can free its room. */
void outlet_commit(struct outlet *outlet, void *record, size_t size, bool discards)
{
	set_length(record, size | (discards ? BPF_RINGBUF_DISCARD_BIT : 0));
	ring_bell(outlet);
}

uint64_t outlet_query(const struct outlet *outlet, uint64_t what)
{
	switch (what) {
	case BPF_RB_AVAIL_DATA:
		return unread(outlet);
	case BPF_RB_RING_SIZE:
		return outlet->size;
	case BPF_RB_CONS_POS:
		return outlet->head - unread(outlet);
	case BPF_RB_PROD_POS:
		return outlet->head;
	default:
		return 0;
	}
}
