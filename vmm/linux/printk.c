/*
 * Reads printk's lockless ring, as a reader inside the guest would: a record's descriptor is
 * checked before and after its text is copied, in case a writer has reused it meanwhile.
 */
#include "vmm/linux/printk.h"

#include "vmm/base/error.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/types.h"

#define MAX_COUNT_BITS 22
#define MAX_SIZE_BITS 31
#define MAX_INFO_SIZE 512
#define MAX_TEXT 4096
#define STATE_SHIFT 62
#define ID_MASK ((1ULL << STATE_SHIFT) - 1)
#define BLOCK_HEADER 8 /* each block of text starts with its descriptor's id */
#define POSITION_NO_DATA 1
#define READ_ATTEMPTS 4
#define RECORDS_PER_STEP 128
#define SMALLEST_INFO 88
#define WITNESSES 4

enum descriptor_state {
	DESCRIPTOR_RESERVED,
	DESCRIPTOR_COMMITTED, /* complete, but its writer may still append to it */
	DESCRIPTOR_FINALIZED,
	DESCRIPTOR_REUSABLE,
};

enum outcome {
	RECORD_READ,
	RECORD_LOST,
	RECORD_PENDING,
	RECORD_CHANGED, /* while it was read */
};

struct printk_ring {
	const struct kernel *kernel;
	gva_t variable, panic_cpu;
	struct field count_bits, size_bits, descriptors_at, infos_at, text_at, tail_at, head_at;
	gva_t descriptors, infos, text;
	uint64_t count, text_size, head, tail;
	uint32_t descriptor_size, info_size;
	struct field state, begin, next, sequence, time, length, facility;
	struct member level;
	bool is_typeless; /* then `info_size` is measured at each look */
	bool is_last_look; /* no waiting for a writer to finish what it has left open */
};

static struct field ring_field(const struct kernel *kernel, const char *path)
{
	return field_find(kernel, "printk_ringbuffer", path);
}

static int fail_form(void)
{
	return error_of(ERROR_UNSUPPORTED,
			"the guest's kernel log is in no known form: it takes Linux 5.10 or later");
}

/*
 * The ring has kept its first members since it was made. Some kernels have one more before the
 * text's ring, which is known by its size and its pointer.
 */
static int layout_assume(const struct kernel *kernel, struct printk_ring *out)
{
	gva_t ring = kernel_number(kernel, out->variable, sizeof(gva_t));

	*out = (struct printk_ring){
		.variable = out->variable,
		.panic_cpu = out->panic_cpu,
		.count_bits = { 0, 4 },
		.descriptors_at = { 8, 8 },
		.infos_at = { 16, 8 },
		.head_at = { 24, 8 },
		.tail_at = { 32, 8 },
		.descriptor_size = 24,
		.state = { 0, 8 },
		.begin = { 8, 8 },
		.next = { 16, 8 },
		.sequence = { 0, 8 },
		.time = { 8, 8 },
		.length = { 16, 2 },
		.facility = { 18, 1 },
		.level = { .offset = 19, .bit_offset = 5 },
		.is_typeless = true,
	};
	for (uint32_t at = 40; at <= 56; at += 8) {
		out->size_bits = (struct field){ at, 4 };
		out->text_at = (struct field){ at + 8, 8 };

		uint64_t bits = field_read(kernel, ring, out->size_bits);

		if (bits > field_read(kernel, ring, out->count_bits) && bits <= MAX_SIZE_BITS &&
		    address_is_kernel(field_read(kernel, ring, out->text_at)))
			return 0;
	}
	return fail_form();
}

static int layout_find(const struct kernel *kernel, struct printk_ring *out)
{
	*out = (struct printk_ring){
		.variable = core_symbol(kernel, "prb"),
		.panic_cpu = core_symbol(kernel, "panic_cpu"),
		.count_bits = ring_field(kernel, "desc_ring.count_bits"),
		.size_bits = ring_field(kernel, "text_data_ring.size_bits"),
		.descriptors_at = ring_field(kernel, "desc_ring.descs"),
		.infos_at = ring_field(kernel, "desc_ring.infos"),
		.text_at = ring_field(kernel, "text_data_ring.data"),
		.tail_at = ring_field(kernel, "desc_ring.tail_id"),
		.head_at = ring_field(kernel, "desc_ring.head_id"),
		.descriptor_size = struct_size(kernel, "prb_desc"),
		.info_size = struct_size(kernel, "printk_info"),
		.state = field_find(kernel, "prb_desc", "state_var"),
		.begin = field_find(kernel, "prb_desc", "text_blk_lpos.begin"),
		.next = field_find(kernel, "prb_desc", "text_blk_lpos.next"),
		.sequence = field_find(kernel, "printk_info", "seq"),
		.time = field_find(kernel, "printk_info", "ts_nsec"),
		.length = field_find(kernel, "printk_info", "text_len"),
		.facility = field_find(kernel, "printk_info", "facility"),
	};
	if (!out->variable)
		return error_of(
			ERROR_UNSUPPORTED,
			"cannot find the guest's kernel log: build it with CONFIG_PRINTK=y and CONFIG_KALLSYMS_ALL=y");
	if (kernel->types.is_empty)
		return layout_assume(kernel, out);
	if (struct_member(kernel, "printk_info", "level", &out->level) ||
	    out->info_size > MAX_INFO_SIZE || out->level.offset >= out->info_size ||
	    out->level.bit_offset > 7 || !field_fits(out->sequence, out->info_size) ||
	    !field_fits(out->time, out->info_size) || !field_fits(out->length, out->info_size) ||
	    !field_fits(out->facility, out->info_size))
		return fail_form();
	return 0;
}

static gva_t info_of(const struct printk_ring *ring, uint64_t id)
{
	return ring->infos + id % ring->count * ring->info_size;
}

/* At the right distance, the newest records have their own numbers; one may be in the making. */
static int measure_infos(struct printk_ring *ring)
{
	/* Ids begin just below 2^32, so only their low half follows the numbers. */
	uint32_t made = ring->head + ring->count + 1;

	ring->info_size = SMALLEST_INFO;
	if (made <= 2 * WITNESSES) {
		ring->head = ring->tail; /* so young a log is taken for empty */
		return 0;
	}
	for (; ring->info_size <= MAX_INFO_SIZE; ring->info_size += sizeof(uint64_t)) {
		size_t fitting = 0;

		for (uint32_t number = made - 1 - WITNESSES; number < made - 1; number++)
			fitting +=
				number == (uint32_t)field_read(ring->kernel, info_of(ring, number),
							       ring->sequence);
		if (fitting >= WITNESSES - 1)
			return 0;
	}
	return fail_form();
}

static int ring_open(const struct kernel *kernel, struct printk_ring *out)
{
	if (kernel->log)
		*out = *kernel->log;
	else if (layout_find(kernel, out))
		return -1;

	gva_t ring = kernel_number(kernel, out->variable, sizeof(gva_t));
	uint64_t count_bits = field_read(kernel, ring, out->count_bits);
	uint64_t size_bits = field_read(kernel, ring, out->size_bits);

	if (!count_bits || count_bits > MAX_COUNT_BITS || size_bits > MAX_SIZE_BITS)
		return error_set("the guest's kernel log is corrupt or cannot be read");
	out->kernel = kernel;
	out->count = 1ULL << count_bits;
	out->text_size = 1ULL << size_bits;
	out->descriptors = field_read(kernel, ring, out->descriptors_at);
	out->infos = field_read(kernel, ring, out->infos_at);
	out->text = field_read(kernel, ring, out->text_at);
	out->tail = field_read(kernel, ring, out->tail_at);
	out->head = field_read(kernel, ring, out->head_at);
	/* After panic() has set panic_cpu and stopped the other CPUs, no writer will finish. */
	out->is_last_look = kernel->space.machine->pauses && out->panic_cpu &&
			    (int32_t)kernel_number(kernel, out->panic_cpu, 4) >= 0;
	return out->is_typeless ? measure_infos(out) : 0;
}

struct printk_ring *printk_layout_find(const struct kernel *kernel)
{
	struct printk_ring *layout = allocate(1, sizeof(*layout));

	if (layout && layout_find(kernel, layout)) {
		free(layout);
		return NULL;
	}
	return layout;
}

static gva_t descriptor_of(const struct printk_ring *ring, uint64_t id)
{
	return ring->descriptors + id % ring->count * ring->descriptor_size;
}

/* A block that would pass the end of the ring lies whole at its start. */
static bool text_read(const struct printk_ring *ring, gva_t descriptor, char *to, size_t *length)
{
	uint64_t begin = field_read(ring->kernel, descriptor, ring->begin);
	uint64_t next = field_read(ring->kernel, descriptor, ring->next);
	uint64_t start = begin % ring->text_size;
	uint64_t size = next - begin;

	if (begin & next & 1) {
		*length = 0;
		return begin != POSITION_NO_DATA;
	}
	/* Older kernels also wrap a block that would end exactly there, and newer ones do not. */
	if (size > ring->text_size - start) {
		start = 0;
		size = next % ring->text_size;
	}
	if (size < BLOCK_HEADER)
		return false;
	*length = MIN(MIN(*length, MAX_TEXT), size - BLOCK_HEADER);
	return !kernel_read(ring->kernel, ring->text + start + BLOCK_HEADER, to, *length);
}

static enum outcome record_read(const struct printk_ring *ring, uint64_t id,
				struct printk_record *out, char *text)
{
	gva_t descriptor = descriptor_of(ring, id);
	uint64_t state = field_read(ring->kernel, descriptor, ring->state);
	uint8_t info[MAX_INFO_SIZE];

	if ((state & ID_MASK) != id)
		return ((id - state) & ID_MASK) == ring->count || !state ? RECORD_PENDING :
									   RECORD_LOST;
	if (state >> STATE_SHIFT == DESCRIPTOR_REUSABLE)
		return RECORD_LOST;
	if (state >> STATE_SHIFT != DESCRIPTOR_FINALIZED && !ring->is_last_look)
		return RECORD_PENDING;
	if (kernel_read(ring->kernel, info_of(ring, id), info, ring->info_size))
		return RECORD_LOST;
	*out = (struct printk_record){
		.sequence = field_get(info, ring->sequence),
		.ts = field_get(info, ring->time),
		.level = info[ring->level.offset] >> ring->level.bit_offset & 7,
		.facility = field_get(info, ring->facility),
		.text = text,
		.length = field_get(info, ring->length),
	};
	/* It has a text only if its writer has reopened it, to continue the line. */
	if (state >> STATE_SHIFT == DESCRIPTOR_RESERVED &&
	    (!out->length || (uint32_t)out->sequence != (uint32_t)(id + ring->count)))
		return RECORD_LOST;
	if (!text_read(ring, descriptor, text, &out->length))
		return RECORD_LOST;
	return field_read(ring->kernel, descriptor, ring->state) == state ? RECORD_READ :
									    RECORD_CHANGED;
}

/*
 * Ids and sequence numbers advance together, and the first record of a ring has the id -count. A
 * ring that replaces the first one starts again with copies of all its records.
 */
static uint64_t end_sequence(const struct printk_ring *ring)
{
	return (ring->head + ring->count + 1) & ID_MASK;
}

static uint64_t first_sequence(const struct printk_ring *ring)
{
	uint64_t first = (ring->tail + ring->count) & ID_MASK;
	uint64_t end = end_sequence(ring);

	if (first == ID_MASK)
		first = 0;
	return end - first > ring->count ? end - MIN(end, ring->count) : first;
}

/* Stops short of `end` at a record that is not there yet. */
static void ring_read(const struct printk_ring *ring, uint64_t *sequence, uint64_t end,
		      void (*each)(void *context, const struct printk_record *record),
		      void *context)
{
	char text[MAX_TEXT];
	AUTO_WALKS walks;

	walks_remember(&walks);
	for (; *sequence < end; ++*sequence) {
		uint64_t id = (*sequence - ring->count) & ID_MASK;
		enum outcome outcome = RECORD_CHANGED;
		struct printk_record record;

		for (int i = 0; i < READ_ATTEMPTS && outcome == RECORD_CHANGED; i++)
			outcome = record_read(ring, id, &record, text);
		if (outcome == RECORD_PENDING)
			break;
		if (outcome == RECORD_READ)
			each(context, &record);
	}
}

int printk_read(const struct kernel *kernel, uint64_t *sequence,
		void (*each)(void *context, const struct printk_record *record), void *context)
{
	struct printk_ring ring;

	if (ring_open(kernel, &ring))
		return -1;
	*sequence = MAX(*sequence, first_sequence(&ring));
	ring_read(&ring, sequence, end_sequence(&ring), each, context);
	return 0;
}

enum progress printk_pass_step(const struct kernel *kernel, struct printk_pass *pass,
			       void (*each)(void *context, const struct printk_record *record),
			       void *context)
{
	struct printk_ring ring;

	if (ring_open(kernel, &ring))
		return PROGRESS_FAILED;
	ring.is_last_look = true;
	if (!pass->end)
		pass->end = end_sequence(&ring);
	pass->sequence = MAX(pass->sequence, first_sequence(&ring));

	uint64_t until = MIN(pass->end, pass->sequence + RECORDS_PER_STEP);

	ring_read(&ring, &pass->sequence, until, each, context);
	return pass->sequence == until && until < pass->end ? PROGRESS_MORE : PROGRESS_DONE;
}
