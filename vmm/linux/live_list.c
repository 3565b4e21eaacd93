#include "vmm/linux/live_list.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/linux/parts.h"

/*
 * copy_process() stamps a task before it takes tasklist_lock to add it. So members are only nearly
 * in the order of their birth, though never this much out of it.
 */
#define BIRTH_DISORDER_NS (2 * NS_PER_SECOND)

static const struct field next_link = { 0, sizeof(gva_t) };
static const struct field previous_link = { sizeof(gva_t), sizeof(gva_t) };

/* A member as it was when the walk came to it. */
struct live_visit {
	gva_t node;
	gva_t previous;
	uint64_t number;
	uint64_t birth;
	size_t collected; /* before it */
};

int reader_read(struct reader *reader, gva_t address, void *to, size_t size)
{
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
		}
		length = MIN(size - done, READER_PAGE - offset);
		if (machine_read(reader->kernel->space.machine, gpa_add(known->physical, offset),
				 (char *)to + done, length))
			return -1;
	}
	return 0;
}

uint64_t reader_field(struct reader *reader, gva_t object, struct field field)
{
	uint64_t value = 0;
	size_t size = MIN(field.size, sizeof(value));

	return reader_read(reader, object + field.offset, &value, size) ? 0 : value;
}

static struct live_visit look_at(const struct live_walk *walk, gva_t node)
{
	gva_t member = node - walk->list.node;

	return (struct live_visit){
		.node = node,
		.previous = reader_field(walk->reader, node, previous_link),
		.number = reader_field(walk->reader, member, walk->list.number),
		.birth = reader_field(walk->reader, member, walk->list.birth),
	};
}

static bool is_same_member(const struct live_visit *a, const struct live_visit *b)
{
	return a->node == b->node && a->number == b->number && a->birth == b->birth;
}

/*
 * list_del_rcu() poisons the link back, and leaves the link forward. The link back need not be
 * right as long as it has not changed: the guest may have been stopped, or have crashed, in the
 * middle of a change.
 */
static bool is_still_listed(const struct live_walk *walk, const struct live_visit *visit)
{
	struct live_visit now = look_at(walk, visit->node);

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

int live_walk_next(struct live_walk *walk, gva_t *member)
{
	const struct live_list *list = &walk->list;

	while (walk->moves++ <= 4 * list->limit) {
		size_t count = walk->trail.count;
		const struct live_visit *last = count ? &walk->trail.items[count - 1] : NULL;
		gva_t from = last ? last->node : list->head;
		gva_t node = reader_field(walk->reader, from, next_link);
		struct live_visit next =
			node == list->head ? (struct live_visit){ 0 } : look_at(walk, node);
		/* If the link has changed, `next` may have been read from freed memory. */
		bool moved = reader_field(walk->reader, from, next_link) != node;

		if (last && !is_still_listed(walk, last)) {
			step_back(walk);
			continue;
		}
		if (moved)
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
