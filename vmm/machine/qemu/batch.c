#include "vmm/machine/qemu/batch.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/machine/icache.h"

/* A packet costs QEMU about as much as this many further bytes in one. */
#define LARGEST_GAP 256
/* A gap never crosses into another page, which may hold data that is being written. */
#define SMALLEST_PAGE 4096
#define FLUSH_SIZE (256 << 10)

/* A batch is a series of these, each followed by its new bytes and then by its old ones. */
struct span {
	gpa_t address;
	uint64_t size;
} __attribute__((packed));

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

static int compare_writes(const void *left, const void *right)
{
	const struct machine_text *first = left, *second = right;

	return (first->address.value > second->address.value) -
	       (first->address.value < second->address.value);
}

static uint64_t end_of(const struct machine_text *write)
{
	return write->address.value + write->size;
}

static bool can_join(const struct machine_text *first, const struct machine_text *second)
{
	return second->address.value - end_of(first) <= LARGEST_GAP &&
	       (end_of(first) - 1) / SMALLEST_PAGE == second->address.value / SMALLEST_PAGE;
}

static int pack_span(struct buffer *batch, struct reader *reader, const struct machine_text *writes,
		     size_t count)
{
	uint64_t start = writes->address.value, size = end_of(&writes[count - 1]) - start;
	struct span *span = (void *)buffer_room(batch, sizeof(*span) + 2 * size);

	if (!span)
		return error_set("out of memory for a batch of text writes");
	*span = (struct span){ GPA(start), size };
	if (read_on(reader, GPA(start), old_bytes(span), size))
		return -1;
	memcpy(new_bytes(span), old_bytes(span), size);
	for (size_t i = 0; i < count; i++)
		memcpy(new_bytes(span) + (writes[i].address.value - start), writes[i].bytes,
		       writes[i].size);
	batch->size += sizeof(*span) + 2 * size;
	return 0;
}

int batch_pack(struct buffer *batch, const struct guest_ram *ram, const struct machine_text *writes,
	       size_t count)
{
	AUTO_FREE struct machine_text *sorted = allocate(count, sizeof(*sorted));
	struct reader reader = { .ram = ram };

	if (!sorted)
		return -1;
	memcpy(sorted, writes, count * sizeof(*sorted));
	qsort(sorted, count, sizeof(*sorted), compare_writes);
	for (size_t first = 0, next = 1; next <= count; next++) {
		if (next < count && sorted[next].address.value < end_of(&sorted[next - 1]))
			return error_set("two text writes overlap at guest-physical 0x%" PRIx64,
					 sorted[next].address.value);
		if (next < count && can_join(&sorted[next - 1], &sorted[next]))
			continue;
		if (pack_span(batch, &reader, &sorted[first], next - first))
			return -1;
		first = next;
	}
	return 0;
}

/* The physical mode outlives the connection, and would mislead the next debugger. */
static int send_spans(const struct buffer *batch, struct gdb *gdb,
		      char *(*bytes_of)(const struct span *span))
{
	gdb_queue(gdb, "Qqemu.PhyMemMode:1");
	if (gdb_flush(gdb))
		return -1;
	if (gdb->refused)
		return error_of(ERROR_UNSUPPORTED, "this QEMU's gdbstub has no physical addresses");
	for_each_span(span, batch)
	{
		for (uint64_t at = 0; at < span->size; at += GDB_MAX_WRITE)
			gdb_queue_write(gdb, span->address.value + at, bytes_of(span) + at,
					MIN(span->size - at, GDB_MAX_WRITE));
		if (gdb->output.size >= FLUSH_SIZE && gdb_flush(gdb))
			return -1;
	}
	gdb_queue(gdb, "Qqemu.PhyMemMode:0");
	return gdb_flush(gdb);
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

/* QEMU does no cache maintenance for a debugger's writes. */
static int clean_caches(const struct buffer *batch, const struct guest_ram *ram)
{
	for_each_span(span, batch)
	{
		uint64_t end = span->address.value + span->size;

		for (uint64_t at = span->address.value, next; at < end; at = next) {
			next = MIN(end, align_up(at + 1, SMALLEST_PAGE));

			void *written = ram_map(ram, GPA(at), next - at);

			if (written && icache_clean(written, next - at))
				return -1;
		}
	}
	return icache_finish(false);
}

int batch_apply(const struct buffer *batch, struct gdb *gdb, const struct guest_ram *ram,
		bool native)
{
	if (!send_spans(batch, gdb, new_bytes) && !verify(batch, ram) &&
	    !(native && clean_caches(batch, ram)))
		return 0;
	if (!send_spans(batch, gdb, old_bytes) && native)
		clean_caches(batch, ram);
	return -1;
}
