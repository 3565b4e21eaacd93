#include "vmm/machine/qemu/batch.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/icache.h"
#include "vmm/machine/qemu/private_code.h"

/* A packet costs QEMU about as much as this many further bytes in one. */
#define LARGEST_GAP 256
/* A gap never crosses into another page, which may hold data that is being written. */
#define SMALLEST_PAGE 4096
#define FLUSH_SIZE (256 << 10)

/* A batch is a series of these, each followed by its new bytes and then by its old ones. */
struct span {
	gpa_t address;
	uint64_t size;
	bool tied; /* to the next span */
} __attribute__((packed));

_Static_assert(MACHINE_TEXT_WHOLE <= GDB_MAX_WRITE, "such a write must fit in one packet");

struct packing {
	const struct machine_text *writes;
	size_t count;
	size_t *ranks; /* each write's place among all, by address */
};

struct extent {
	uint64_t start;
	uint64_t end;
};

/* Reads rising addresses a page at a time: a system call for each span would lengthen the pause. */
struct reader {
	const struct guest_ram *ram;
	bool filled;
	uint64_t start;
	char page[SMALLEST_PAGE];
};

static int read_on(struct reader *reader, gpa_t address, char *to, size_t size)
{
	uint64_t start = align_down(address.value, SMALLEST_PAGE);

	if (address.value - start + size > SMALLEST_PAGE)
		return ram_read(reader->ram, address, to, size);
	if (!reader->filled || reader->start != start) {
		reader->start = start;
		reader->filled = !ram_read(reader->ram, GPA(start), reader->page, SMALLEST_PAGE);
	}
	if (!reader->filled)
		return ram_read(reader->ram, address, to, size);
	memcpy(to, reader->page + (address.value - start), size);
	return 0;
}

static char *new_bytes(const struct span *span)
{
	return (char *)(span + 1);
}

static char *old_bytes(const struct span *span)
{
	return new_bytes(span) + span->size;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name to declare
#define for_each_span(span, batch)                                  \
	for (const struct span *span = (const void *)(batch)->data; \
	     (const char *)(span) < (batch)->data + (batch)->size;  \
	     (span) = (const void *)(old_bytes(span) + (span)->size))
// NOLINTEND(bugprone-macro-parentheses)

static uint64_t end_of(const struct machine_text *write)
{
	return write->address.value + write->size;
}

static int compare_addresses(const void *left, const void *right, void *context)
{
	const struct machine_text *writes = context;
	uint64_t first = writes[*(const size_t *)left].address.value;
	uint64_t second = writes[*(const size_t *)right].address.value;

	return (first > second) - (first < second);
}

static int rank_writes(struct packing *packing)
{
	const struct machine_text *writes = packing->writes;
	AUTO_FREE size_t *sorted = allocate(packing->count, sizeof(*sorted));

	if (!sorted)
		return -1;
	for (size_t i = 0; i < packing->count; i++)
		sorted[i] = i;
	qsort_r(sorted, packing->count, sizeof(*sorted), compare_addresses, (void *)writes);
	for (size_t i = 0; i < packing->count; i++) {
		uint64_t address = writes[sorted[i]].address.value;

		if (i && address < end_of(&writes[sorted[i - 1]]))
			return error_set("two text writes overlap at guest-physical 0x%" PRIx64,
					 address);
		packing->ranks[sorted[i]] = i;
	}
	return 0;
}

static struct extent widen(struct extent extent, const struct machine_text *write)
{
	return (struct extent){ MIN(extent.start, write->address.value),
				MAX(extent.end, end_of(write)) };
}

static bool can_join(struct extent extent, const struct machine_text *write)
{
	struct extent both = widen(extent, write);
	uint64_t gap_start = MIN(extent.end, end_of(write));
	uint64_t gap_end = MAX(extent.start, write->address.value);

	if (both.end - both.start > GDB_MAX_WRITE)
		return false;
	return gap_end <= gap_start || (gap_end - gap_start <= LARGEST_GAP &&
					(gap_start - 1) / SMALLEST_PAGE == gap_end / SMALLEST_PAGE);
}

/*
 * How many writes from `first` on make one span. No other write may lie between them, since the
 * span would put that one's old bytes back. A tie is either inside a span, or its writes go singly.
 */
static size_t count_joinable(const struct packing *packing, size_t first)
{
	const struct machine_text *writes = packing->writes;
	struct extent extent = { writes[first].address.value, end_of(&writes[first]) };
	size_t lowest = packing->ranks[first], highest = lowest, count = 1;

	if (first && writes[first - 1].tied)
		return 1;
	for (size_t i = first + 1; i < packing->count && can_join(extent, &writes[i]); i++) {
		extent = widen(extent, &writes[i]);
		lowest = MIN(lowest, packing->ranks[i]);
		highest = MAX(highest, packing->ranks[i]);
		if (highest - lowest == i - first && !writes[i].tied)
			count = i - first + 1;
	}
	return count;
}

static int pack_span(struct buffer *batch, struct reader *reader, const struct machine_text *writes,
		     size_t count)
{
	struct extent extent = { UINT64_MAX, 0 };

	for (size_t i = 0; i < count; i++)
		extent = widen(extent, &writes[i]);

	uint64_t size = extent.end - extent.start;
	struct span *span = (void *)buffer_room(batch, sizeof(*span) + 2 * size);

	if (!span)
		return error_set("out of memory for a batch of text writes");
	*span = (struct span){ GPA(extent.start), size, writes[count - 1].tied };
	if (read_on(reader, span->address, old_bytes(span), size))
		return -1;
	memcpy(new_bytes(span), old_bytes(span), size);
	for (size_t i = 0; i < count; i++)
		memcpy(new_bytes(span) + (writes[i].address.value - extent.start), writes[i].bytes,
		       writes[i].size);
	batch->size += sizeof(*span) + 2 * size;
	return 0;
}

int batch_pack(struct buffer *batch, const struct guest_ram *ram, const struct machine_text *writes,
	       size_t count)
{
	AUTO_FREE size_t *ranks = allocate(count, sizeof(*ranks));
	struct packing packing = { writes, count, ranks };
	struct reader reader = { .ram = ram };

	if (!ranks || rank_writes(&packing))
		return -1;
	for (size_t first = 0, joined; first < count; first += joined) {
		joined = count_joinable(&packing, first);
		if (pack_span(batch, &reader, &writes[first], joined))
			return -1;
	}
	return 0;
}

static int enter_physical_mode(struct gdb *gdb)
{
	gdb_queue(gdb, "Qqemu.PhyMemMode:1");
	if (gdb_flush(gdb))
		return -1;
	if (gdb->refused)
		return error_of(ERROR_UNSUPPORTED, "this QEMU's gdbstub has no physical addresses");
	return 0;
}

/* The physical mode outlives the connection, and would mislead the next debugger. */
static int leave_physical_mode(struct gdb *gdb)
{
	gdb_queue(gdb, "Qqemu.PhyMemMode:0");
	return gdb_flush(gdb);
}

/*
 * When we die, QEMU may drop what it has not read yet, and it reads 4 KiB at a time. So tied spans
 * go into an empty socket, and in one piece.
 */
static int send_span(struct gdb *gdb, const struct span *span, const char *bytes, bool tied_before,
		     bool tied_after)
{
	if (tied_after && !tied_before && gdb->output.size && gdb_flush(gdb))
		return -1;
	for (uint64_t at = 0; at < span->size; at += GDB_MAX_WRITE)
		gdb_queue_write(gdb, span->address.value + at, bytes + at,
				MIN(span->size - at, GDB_MAX_WRITE));
	if (!tied_after && (tied_before || gdb->output.size >= FLUSH_SIZE))
		return gdb_flush(gdb);
	return 0;
}

static int send_new_bytes(const struct buffer *batch, struct gdb *gdb)
{
	bool tied = false;

	if (enter_physical_mode(gdb))
		return -1;
	for_each_span(span, batch)
	{
		if (send_span(gdb, span, new_bytes(span), tied, span->tied))
			return -1;
		tied = span->tied;
	}
	return leave_physical_mode(gdb);
}

/* Last span first, so that the guest only ever holds a prefix of the batch. */
static int send_old_bytes(const struct buffer *batch, struct gdb *gdb)
{
	VECTOR(const struct span *) spans = { 0 };
	int result = 0;

	for_each_span(span, batch) result = result ?: vector_push(&spans, span);
	result = result ?: enter_physical_mode(gdb);
	for (size_t i = spans.count; !result && i--;) {
		const struct span *span = spans.items[i];

		result = send_span(gdb, span, old_bytes(span), span->tied,
				   i && spans.items[i - 1]->tied);
	}
	free((void *)spans.items);
	return result ?: leave_physical_mode(gdb);
}

/* The stub answers "OK" even where it has written nothing. */
static int verify(const struct buffer *batch, const struct guest_ram *ram)
{
	struct reader reader = { .ram = ram };
	char found[SMALLEST_PAGE];

	for_each_span(span, batch)
	{
		for (uint64_t at = 0; at < span->size; at += sizeof(found)) {
			size_t size = MIN(span->size - at, sizeof(found));

			if (read_on(&reader, gpa_add(span->address, at), found, size))
				return -1;
			if (memcmp(found, new_bytes(span) + at, size) != 0)
				return error_set("QEMU did not write guest-physical 0x%" PRIx64,
						 span->address.value + at);
		}
	}
	return 0;
}

static int clean_span(const struct span *span, const struct guest_ram *ram,
		      struct private_code *private)
{
	uint64_t end = span->address.value + span->size;

	for (uint64_t at = span->address.value, next; at < end; at = next) {
		next = MIN(end, align_up(at + 1, SMALLEST_PAGE));

		void *written = ram_map(ram, GPA(at), next - at);

		if (written ? icache_clean(written, next - at) :
			      private_code_clean(private, ram_host_address(ram, GPA(at))))
			return -1;
	}
	return 0;
}

static int clean_spans(const struct buffer *batch, const struct guest_ram *ram)
{
	struct private_code private = { .qemu = ram->backings.pid, .page_map = -1 };
	int result = 0;

	for_each_span(span, batch) result = result ?: clean_span(span, ram, &private);
	file_close(&private.page_map);
	return result;
}

/* QEMU does no cache maintenance for a debugger's writes. */
static int clean_caches(const struct buffer *batch, const struct guest_ram *ram)
{
	return clean_spans(batch, ram) ?: icache_finish(false);
}

int batch_apply(const struct buffer *batch, struct gdb *gdb, const struct guest_ram *ram,
		bool native)
{
	/* Private RAM can be seen to beforehand, which holds even if we are killed halfway. */
	if (native && !ram_is_all_mapped(ram) && clean_spans(batch, ram))
		return -1;
	if (!send_new_bytes(batch, gdb) && !verify(batch, ram) &&
	    !(native && clean_caches(batch, ram)))
		return 0;
	if (!send_old_bytes(batch, gdb) && native)
		clean_caches(batch, ram);
	return -1;
}
