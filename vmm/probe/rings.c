#include "vmm/probe/rings.h"

#include <pthread.h>
#include <string.h>

#include "vmm/base/error.h"

#define WINDOW_SIZE 32768
#define QUEUE_LIMIT (4 << 20)
#define DRAIN_BUDGET 16384
#define LONGEST_HOLD_NS (250 * NS_PER_MS)
/* After the second, even a CPU that was in the middle of a record at the first has lost its room.
 */
#define NUDGES_TO_SLEEP 2
/* The CPUs take turns to be looked at without a stir, which shows damage to an idle one. */
#define NUDGES_PER_TURN 4

struct queued {
	uint32_t size; /* with the attachment that follows */
	bool no_return;
	struct exo_record record;
};

struct ring {
	unsigned int cpu;
	size_t start; /* in the region of all rings */
	size_t at; /* these three are offsets in the ring */
	size_t head;
	size_t due; /* the head at the first look */
	size_t published;
	size_t bad_head;
	bool owes; /* `at` has not come to `due` yet */
	bool writing;
	uint64_t writing_since;
	uint64_t lost;
	bool is_awake; /* else it would stir before its next record */
	uint32_t stir;
	uint64_t moved_at; /* the number of nudges then */

	uint8_t *window; /* a copy of the ring from `at` on */
	size_t window_at;
	size_t window_size;

	struct buffer taken;
	size_t taken_at;
	size_t taken_due;

	const struct exo_record *next;
	const struct queued *next_queued; /* where `next` lies in one */

	_Alignas(64) pthread_mutex_t lock;
	struct buffer incoming;
	size_t backlog; /* bytes in `incoming` and `taken` */
};

int rings_open(struct rings *rings, struct setup *setup)
{
	const struct runtime *runtime = &setup->runtime;
	size_t size = runtime->cpus * sizeof(*rings->all);

	rings_close(rings);
	rings->active = (struct ring **)allocate(runtime->cpus, sizeof(*rings->active));
	rings->all = rings->active ? aligned_alloc(_Alignof(struct ring), size) : NULL;
	if (!rings->all)
		return error_set("out of memory");
	rings->setup = setup;
	for (unsigned int cpu = 0; cpu < runtime->cpus; cpu++)
		rings->all[cpu] = (struct ring){ .cpu = cpu,
						 .start = cpu * runtime->ring_size,
						 .lock = PTHREAD_MUTEX_INITIALIZER };
	for (unsigned int cpu = 0; cpu < runtime->cpus; cpu++) {
		rings->all[cpu].window = allocate(1, WINDOW_SIZE + sizeof(struct exo_record));
		if (!rings->all[cpu].window)
			return -1;
	}
	return 0;
}

void rings_close(struct rings *rings)
{
	for (unsigned int cpu = 0; rings->all && cpu < rings->setup->runtime.cpus; cpu++) {
		free(rings->all[cpu].window);
		buffer_free(&rings->all[cpu].taken);
		buffer_free(&rings->all[cpu].incoming);
	}
	free(rings->all);
	free((void *)rings->active);
	rings->all = NULL;
	rings->active = NULL;
}

bool rings_queue_is_full(const struct rings *rings, unsigned int cpu)
{
	return __atomic_load_n(&rings->all[cpu].backlog, __ATOMIC_RELAXED) > QUEUE_LIMIT;
}

bool rings_enqueue(struct rings *rings, unsigned int cpu, const struct exo_record *record,
		   const struct attachment *attachment)
{
	struct ring *ring = &rings->all[cpu];
	size_t size = sizeof(struct queued) + attachment->size;

	pthread_mutex_lock(&ring->lock);

	struct queued *queued = (struct queued *)buffer_room(&ring->incoming, size);

	if (queued) {
		*queued = (struct queued){ size, attachment->no_return, *record };
		if (attachment->size)
			memcpy(queued + 1, attachment->bytes, attachment->size);
		ring->incoming.size += size;
		__atomic_fetch_add(&ring->backlog, size, __ATOMIC_RELEASE);
	}
	pthread_mutex_unlock(&ring->lock);
	return queued;
}

static void take_queue(struct ring *ring)
{
	if (!__atomic_load_n(&ring->backlog, __ATOMIC_ACQUIRE))
		return;
	pthread_mutex_lock(&ring->lock);
	if (ring->taken.size) {
		buffer_append(&ring->taken, ring->incoming.data, ring->incoming.size);
		ring->incoming.size = 0;
	} else {
		struct buffer empty = ring->taken;

		ring->taken = ring->incoming;
		ring->incoming = empty;
	}
	pthread_mutex_unlock(&ring->lock);
}

static void give_up_on(struct rings *rings, struct ring *ring)
{
	notices_add_damage(&rings->setup->notices, "ring");
	ring->at = ring->head;
	ring->owes = false;
	ring->window_at = ring->window_size = 0;
}

/* `busy` is read before `head`: a record that is in neither was begun after this look. */
static void look(struct rings *rings, struct ring *ring, bool first)
{
	const struct runtime *runtime = &rings->setup->runtime;
	const struct region *blocks = &runtime->cpu_blocks;
	size_t block = cpu_block(ring->cpu);
	uint32_t busy = first ? 0 : region_load(blocks, block + MEMBER(exo_cpu, busy));
	size_t head = region_load(blocks, block + MEMBER(exo_cpu, head)) - runtime->rings.address -
		      ring->start;

	if (head < runtime->ring_size && head % sizeof(uint64_t) == 0) {
		ring->head = head;
	} else if (head != ring->bad_head) {
		ring->bad_head = head;
		give_up_on(rings, ring);
	}
	take_queue(ring);
	ring->writing = busy == EXO_BUSY_WRITING || busy == EXO_BUSY_CALLING;
	if (!first)
		return;
	ring->due = ring->head;
	ring->owes = ring->at != ring->due;
	ring->taken_due = ring->taken.size;

	uint64_t lost = region_load(blocks, block + MEMBER(exo_cpu, lost));

	rings->has_losses |= lost != ring->lost;
	ring->lost = lost;
}

static bool refill(struct rings *rings, struct ring *ring, size_t needed)
{
	const struct runtime *runtime = &rings->setup->runtime;
	size_t end = ring->head >= ring->at ? ring->head : runtime->ring_size;

	ring->window_at = 0;
	ring->window_size = MIN(end - ring->at, WINDOW_SIZE);
	if (ring->window_size >= needed &&
	    !region_read(&runtime->rings, ring->start + ring->at, ring->window, ring->window_size))
		return true;
	give_up_on(rings, ring);
	return false;
}

static const struct exo_record *peek_ring(struct rings *rings, struct ring *ring)
{
	while (ring->at != ring->head) {
		const struct exo_record *record = (const void *)(ring->window + ring->window_at);
		size_t left = ring->window_size - ring->window_at;
		size_t needed = sizeof(uint64_t);

		if (left >= needed && record->tag == EXO_KIND_WRAP && ring->head < ring->at) {
			ring->at = ring->window_at = ring->window_size = 0;
			ring->owes &= ring->due != 0;
			continue;
		}
		if (left >= needed)
			needed = exo_record_size(record->tag);
		if (left >= needed)
			return record;
		if (!refill(rings, ring, needed))
			break;
	}
	return NULL;
}

/* A hypercall and a record at the same tick: the hypercall has taken longer, so it came last. */
static void peek(struct rings *rings, struct ring *ring)
{
	ring->next = peek_ring(rings, ring);
	ring->next_queued = NULL;
	if (ring->taken_at == ring->taken.size)
		return;

	const struct queued *queued = (const struct queued *)(ring->taken.data + ring->taken_at);

	if (!ring->next || (int64_t)(queued->record.time - ring->next->time) < 0) {
		ring->next = &queued->record;
		ring->next_queued = queued;
	}
}

/* Mostly no hypercall waits, and the window holds the next record whatever its size. */
static inline void peek_again(struct rings *rings, struct ring *ring)
{
	const struct exo_record *record = (const void *)(ring->window + ring->window_at);

	if (!ring->taken.size && ring->at != ring->head &&
	    ring->window_size - ring->window_at >= sizeof(*record) &&
	    record->tag != EXO_KIND_WRAP && exo_tag_words(record->tag) <= EXO_MAX_WORDS)
		ring->next = record;
	else
		peek(rings, ring);
}

static inline bool makes_sense(const struct rings *rings, uint32_t tag)
{
	return exo_tag_kind(tag) != EXO_KIND_WRAP && exo_tag_words(tag) <= EXO_MAX_WORDS &&
	       exo_tag_site(tag) < rings->slots;
}

/* Moves past the ring's next record. In the guest's ring, nothing behind nonsense can be trusted.
 */
static inline void pass(struct rings *rings, struct ring *ring, bool sensible)
{
	if (ring->next_queued) {
		ring->taken_at += ring->next_queued->size;
	} else if (sensible) {
		size_t size = exo_record_size(ring->next->tag);

		ring->at += size;
		ring->window_at += size;
		ring->owes &= ring->at != ring->due;
	} else {
		give_up_on(rings, ring);
	}
	ring->writing_since = 0;
	peek_again(rings, ring);
	if (!ring->next && rings->patient && ring->writing)
		rings->state = RINGS_HELD;
}

static bool owes(const struct ring *ring)
{
	return ring->next && (ring->owes || ring->taken_at < ring->taken_due);
}

static void settle(struct rings *rings, struct ring *ring)
{
	const struct runtime *runtime = &rings->setup->runtime;

	if (ring->at != ring->published)
		region_store(&runtime->cpu_blocks, cpu_block(ring->cpu) + MEMBER(exo_cpu, tail),
			     runtime->rings.address + ring->start + ring->at);
	ring->published = ring->at;
	if (ring->taken_at) {
		buffer_consume(&ring->taken, ring->taken_at);
		__atomic_fetch_sub(&ring->backlog, ring->taken_at, __ATOMIC_RELAXED);
		ring->taken_at = 0;
	}
}

static bool is_crowded(const struct rings *rings, const struct ring *ring)
{
	size_t size = rings->setup->runtime.ring_size;

	return (ring->head + size - ring->at) % size > size / 2 ||
	       ring->taken.size > QUEUE_LIMIT / 2;
}

/* Is it worth waiting for the record that this CPU is writing? */
static bool holds_back(struct ring *ring)
{
	if (!ring->writing) {
		ring->writing_since = 0;
		return false;
	}
	if (!ring->writing_since)
		ring->writing_since = now_ns();
	return now_ns() - ring->writing_since < LONGEST_HOLD_NS;
}

/* NULL once all that was there at the first look has been handed over. */
static inline struct ring *earliest(const struct rings *rings)
{
	struct ring *first = NULL;
	bool owed = false;

	for (size_t i = 0; i < rings->active_count; i++) {
		struct ring *ring = rings->active[i];

		owed |= owes(ring);
		if (ring->next && (!first || (int64_t)(ring->next->time - first->next->time) < 0))
			first = ring;
	}
	return owed ? first : NULL;
}

const struct exo_record *rings_next(struct rings *rings)
{
	struct ring *ring = rings->current;

	if (ring)
		pass(rings, ring, true);
	for (rings->current = NULL; rings->state == RINGS_BEHIND; pass(rings, ring, false)) {
		ring = earliest(rings);
		if (!ring)
			rings->state = RINGS_CAUGHT_UP;
		if (!ring || !rings->budget)
			break;
		rings->budget--;
		if (!makes_sense(rings, ring->next->tag))
			continue;

		const struct queued *queued = ring->next_queued;

		rings->current = ring;
		rings->cpu = ring->cpu;
		rings->attachment = queued ? &rings->queued : NULL;
		if (queued)
			rings->queued = (struct attachment){ (const char *)(queued + 1),
							     queued->size - sizeof(*queued),
							     queued->no_return };
		return ring->next;
	}
	return NULL;
}

static unsigned int count_of(const struct rings *rings)
{
	return rings->all ? rings->setup->runtime.cpus : 0;
}

static bool has_turn(const struct rings *rings, uint64_t cpu)
{
	return rings->setup->nudges % ((uint64_t)count_of(rings) * NUDGES_PER_TURN) ==
	       cpu * NUDGES_PER_TURN;
}

/* One read tells which CPUs need any more. */
static void wake(struct rings *rings, bool all)
{
	uint32_t stirs[EXO_MAX_CPUS];
	unsigned int count = count_of(rings);

	if (count && region_read(&rings->setup->runtime.shared, offsetof(struct exo_shared, stirs),
				 stirs, count * sizeof(*stirs))) {
		memset(stirs, 0, count * sizeof(*stirs));
		all = true;
	}
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	for (unsigned int cpu = 0; cpu < count; cpu++) {
		struct ring *ring = &rings->all[cpu];
		bool has_news = stirs[cpu] != ring->stir ||
				__atomic_load_n(&ring->backlog, __ATOMIC_RELAXED);

		if (!all && !has_news && !has_turn(rings, cpu))
			continue;
		ring->is_awake = true;
		ring->stir = stirs[cpu];
		ring->moved_at = rings->setup->nudges;
	}
}

/* Returns whether the CPU has anything for us. */
static bool look_first(struct rings *rings, struct ring *ring)
{
	look(rings, ring, true);
	if (ring->owes || ring->taken_due)
		ring->moved_at = rings->setup->nudges;
	ring->is_awake = rings->setup->nudges - ring->moved_at < NUDGES_TO_SLEEP;
	return ring->owes || ring->taken_due;
}

/*
 * Looks twice. Whatever came before a record of the first look, on any CPU, is there at the second,
 * or else its CPU is seen to be writing.
 */
void rings_begin(struct rings *rings, enum rings_share share)
{
	bool any = false, held = false;

	rings->active_count = 0;
	rings->state = RINGS_EMPTY;
	wake(rings, share == RINGS_ALL);
	for (unsigned int cpu = 0; cpu < count_of(rings); cpu++)
		any |= rings->all[cpu].is_awake && look_first(rings, &rings->all[cpu]);
	if (!any)
		return;
	wake(rings, false);
	rings->patient = share == RINGS_SOME;
	rings->budget = share == RINGS_SOME ? DRAIN_BUDGET : SIZE_MAX;
	rings->slots = slots_count(&rings->setup->slots);
	for (unsigned int cpu = 0; cpu < count_of(rings); cpu++) {
		struct ring *ring = &rings->all[cpu];

		if (!ring->is_awake)
			continue;
		look(rings, ring, false);
		peek(rings, ring);
		rings->patient &= !is_crowded(rings, ring);
		if (ring->next)
			rings->active[rings->active_count++] = ring;
		else
			held |= holds_back(ring);
	}
	rings->state = held && rings->patient ? RINGS_HELD : RINGS_BEHIND;
}

enum rings_state rings_end(struct rings *rings)
{
	for (unsigned int cpu = 0; rings->state != RINGS_EMPTY && cpu < count_of(rings); cpu++)
		settle(rings, &rings->all[cpu]);
	return rings->state;
}
