#include "vmm/linux/live_list.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/linux/parts.h"

/*
 * copy_process() stamps a task before it takes tasklist_lock to add it. So members are only nearly
 * in the order of their birth, though never this much out of it.
 */
#define BIRTH_DISORDER_NS (2 * NS_PER_SECOND)

#define VISIT_FIELDS 4
#define STRING_PIECE 512

static const struct field next_link = { 0, sizeof(gva_t) };
static const struct field previous_link = { sizeof(gva_t), sizeof(gva_t) };

/* A member as it was when the walk came to it. */
struct live_visit {
	gva_t node;
	gva_t next;
	gva_t previous;
	uint64_t number;
	uint64_t birth;
	size_t collected; /* before it */
};

void reader_meet_slab(struct reader *reader, gva_t object)
{
	gva_t page = align_down(object, READER_PAGE);
	struct kernel_mapping mapping;

	if (reader->linear_end || kernel_translate(reader->kernel, page, &mapping))
		return;
	reader->linear_start = page;
	reader->linear_end = page + READER_PAGE;
	reader->linear_offset = page - mapping.address.value;
}

/* The linear map is one range, so all that lies between two of its pages belongs to it. */
static void widen_linear(struct reader *reader, gva_t page, gpa_t physical)
{
	if (!reader->linear_end || page - physical.value != reader->linear_offset)
		return;
	reader->linear_start = MIN(reader->linear_start, page);
	reader->linear_end = MAX(reader->linear_end, page + READER_PAGE);
}

int reader_read(struct reader *reader, gva_t address, void *to, size_t size)
{
	if (address >= reader->linear_start && address < reader->linear_end &&
	    size <= reader->linear_end - address)
		return machine_read(reader->kernel->space.machine,
				    GPA(address - reader->linear_offset), to, size);
	for (size_t done = 0, length; done < size; done += length) {
		gva_t page = align_down(address + done, READER_PAGE);
		size_t offset = address + done - page;
		__auto_type known = &reader->pages[page / READER_PAGE % READER_PAGES];
		struct kernel_mapping mapping;

		if (!page || known->address != page) {
			if (kernel_translate(reader->kernel, page, &mapping))
				return -1;
			known->address = page;
			known->physical = mapping.address;
			widen_linear(reader, page, mapping.address);
		}
		length = MIN(size - done, READER_PAGE - offset);
		if (machine_read(reader->kernel->space.machine, gpa_add(known->physical, offset),
				 (char *)to + done, length))
			return -1;
	}
	return 0;
}

int reader_append_string(struct reader *reader, gva_t address, size_t most, struct buffer *to)
{
	for (size_t done = 0, length; done < most; done += length) {
		char piece[STRING_PIECE];

		length = MIN(most - done, sizeof(piece) - (address + done) % sizeof(piece));
		if (reader_read(reader, address + done, piece, length))
			return -1;
		buffer_append(to, piece, strnlen(piece, length));
		if (memchr(piece, '\0', length))
			break;
	}
	return 0;
}

uint64_t reader_field(struct reader *reader, gva_t object, struct field field)
{
	uint64_t value = 0;
	size_t size = MIN(field.size, sizeof(value));

	return reader_read(reader, object + field.offset, &value, size) ? 0 : value;
}

static void read_each(struct reader *reader, gva_t object, const struct field *fields,
		      uint64_t *values)
{
	for (size_t i = 0; i < VISIT_FIELDS; i++)
		values[i] = reader_field(reader, object, fields[i]);
}

/* In one read if they lie close enough, since each may cost a system call. */
static void read_together(struct reader *reader, gva_t object, const struct field *fields,
			  uint64_t *values)
{
	uint64_t start = UINT64_MAX, end = 0;
	uint8_t copy[READER_PAGE];

	for (size_t i = 0; i < VISIT_FIELDS; i++) {
		if (!fields[i].size)
			continue;
		start = MIN(start, fields[i].offset);
		end = MAX(end, (uint64_t)fields[i].offset + fields[i].size);
	}
	if (end - start > sizeof(copy) || reader_read(reader, object + start, copy, end - start)) {
		read_each(reader, object, fields, values);
		return;
	}
	for (size_t i = 0; i < VISIT_FIELDS; i++)
		values[i] = fields[i].size ?
				    number_at(copy + fields[i].offset - start, fields[i].size) :
				    0;
}

static struct live_visit look_at(const struct live_walk *walk, gva_t node)
{
	const struct live_list *list = &walk->list;
	const struct field fields[VISIT_FIELDS] = {
		{ list->node + next_link.offset, next_link.size },
		{ list->node + previous_link.offset, previous_link.size },
		list->number,
		list->birth,
	};
	uint64_t values[VISIT_FIELDS];

	read_together(walk->reader, node - list->node, fields, values);
	return (struct live_visit){ .node = node,
				    .next = values[0],
				    .previous = values[1],
				    .number = values[2],
				    .birth = values[3] };
}

static bool is_same_member(const struct live_visit *a, const struct live_visit *b)
{
	return a->node == b->node && a->number == b->number && a->birth == b->birth;
}

/*
 * list_del_rcu() poisons the link back, and leaves the link forward. The link back need not be
 * right as long as it has not changed: the guest may have been stopped, or have crashed, in the
 * middle of a change. This also brings the visit's link forward up to date.
 */
static bool is_still_listed(const struct live_walk *walk, struct live_visit *visit)
{
	struct live_visit now = look_at(walk, visit->node);

	visit->next = now.next;
	return is_same_member(&now, visit) &&
	       (now.previous == visit->previous ||
		reader_field(walk->reader, now.previous, next_link) == visit->node);
}

/* A guest may add members faster than we visit them, and then the walk would never end. */
static void set_horizon(struct live_walk *walk)
{
	gva_t head = walk->list.head;
	gva_t last = reader_field(walk->reader, head, previous_link);
	uint64_t birth = look_at(walk, last).birth;

	if (last != head && reader_field(walk->reader, head, previous_link) == last)
		walk->horizon = MIN(walk->horizon, birth + BIRTH_DISORDER_NS);
}

/* What a removed member points to may have gone too, so the walk goes on from the one before. */
static void step_back(struct live_walk *walk)
{
	*walk->list.collected = walk->trail.items[--walk->trail.count].collected;
	memset(walk->reader->pages, 0, sizeof(walk->reader->pages));
	set_horizon(walk);
}

/* Brent's method: a loop that misses the head soon meets the last power of two again. */
static bool closes_loop(const struct live_walk *walk, const struct live_visit *visit)
{
	size_t count = walk->trail.count;

	return count &&
	       is_same_member(visit,
			      &walk->trail.items[(1ULL << (63 - __builtin_clzll(count))) - 1]);
}

void live_walk_start(struct live_walk *walk, struct reader *reader, struct live_list list)
{
	walk->reader = reader;
	walk->list = list;
	walk->trail.count = 0;
	walk->horizon = UINT64_MAX;
	walk->moves = 0;
}

void live_walk_free(struct live_walk *walk)
{
	free(walk->trail.items);
}

/* That of the last member as of the last look at it, or else of the head as it is now. */
static gva_t link_ahead(const struct live_walk *walk)
{
	if (walk->trail.count)
		return walk->trail.items[walk->trail.count - 1].next;
	return reader_field(walk->reader, walk->list.head, next_link);
}

int live_walk_next(struct live_walk *walk, gva_t *member)
{
	const struct live_list *list = &walk->list;

	while (walk->moves++ <= 4 * list->limit) {
		size_t count = walk->trail.count;
		gva_t node = link_ahead(walk);
		struct live_visit next =
			node == list->head ? (struct live_visit){ 0 } : look_at(walk, node);

		if (count && !is_still_listed(walk, &walk->trail.items[count - 1])) {
			step_back(walk);
			continue;
		}
		/* If the link has changed, `next` may have been read from freed memory. */
		if (link_ahead(walk) != node)
			continue;
		if (node == list->head || next.birth > walk->horizon)
			return 0;
		if (!address_is_kernel(node) || count == list->limit || closes_loop(walk, &next))
			break;
		next.collected = *list->collected;
		*member = node - list->node;
		return vector_push(&walk->trail, next) ? -1 : 1;
	}
	return error_of(ERROR_BUSY,
			"the list at 0x%" PRIx64 " is changing, corrupt or longer than %zu entries",
			list->head, list->limit);
}

int live_walk_excuse(struct live_walk *walk)
{
	if (is_still_listed(walk, &walk->trail.items[walk->trail.count - 1]))
		return -1;
	step_back(walk);
	return 0;
}
