/*
 * Reads memory for the host's expressions, so that a call needs no hypercall. All that is not plain
 * is left to one: a read that fails, a device's address, a long string, a crowded ring.
 */
#include "guest/common/ring.h"

#define LAST_ERRNO 4095
#define FAILED (-1)
#define SERVING_SOFTIRQ 0x100
#define TEST_WORDS 16
#define STRING_WORDS (EXO_COPIES_WORDS - EXO_COPIES_FIRST - EXO_COPY_HEAD_WORDS)
#define WORDS_AT_ONCE 4
#define PIECE_HEAD offsetof(struct exo_piece, words)
#define KIT exo_runtime.readers

static bool holds(uint64_t start, uint64_t size, uint64_t address, uint64_t wanted)
{
	return address - start < size && wanted <= size - (address - start);
}

static bool is_users(uint64_t address)
{
	return !(address >> 56);
}

static uint64_t *behind(uint64_t *copy)
{
	return copy + EXO_COPY_HEAD_WORDS + (copy[1] + 7) / 8;
}

static uint64_t task_stack(void)
{
	return word_at(cpu_task() + field(EXO_FIELD_STACK));
}

/* A fault needs room on the stack too. */
static ALWAYS_INLINE bool can_read(const struct exo_cpu *cpu, uint64_t sp)
{
	uint64_t span = exo_runtime.stack_span;

	return !READ(cpu->busy) &&
	       (sp - span - task_stack() < span || sp - span - cpu->interrupt_stack < span);
}

/* The steps that count take the task's flag as a sign to ask whose call it is. */
static ALWAYS_INLINE void disable_faults(int change)
{
	if (KIT.faults_disabled)
		*(volatile int *)(cpu_task() + KIT.faults_disabled) += change;
}

/* Without an address space of its own, a task would see that of the one before it. */
static ALWAYS_INLINE bool may_read_user(void)
{
	return !(cpu_preempt_count() & (INTERRUPT_BITS | SERVING_SOFTIRQ)) &&
	       word_at(cpu_task() + KIT.task_memory);
}

static bool lies_in_ram(uint64_t address, uint64_t size)
{
	for (size_t i = 0; i < EXO_RAM_RANGES; i++)
		if (holds(KIT.ram[i].start, KIT.ram[i].size, address, size))
			return true;
	return holds(task_stack(), 2 * exo_runtime.stack_span, address, size);
}

static ALWAYS_INLINE int64_t call_reader(uint64_t reader, uint64_t *to, uint64_t address,
					 uint64_t size)
{
	return (int64_t)exo_call((uint64_t)to, address, size, 0, reader);
}

/* A reader counts the NUL, though some kernels not an empty string's. The last may be made up. */
static ALWAYS_INLINE int64_t string_size(const struct exo_fetch *fetch, int64_t result,
					 uint64_t size)
{
	if ((uint64_t)result < size)
		return result ?: 1;
	return result < 0 || size < fetch->size || size == 1 ? FAILED : (int64_t)size - 1;
}

/* Returns how many bytes a reader with this result has copied, or FAILED. */
static ALWAYS_INLINE int64_t size_read(const struct exo_fetch *fetch, int64_t result, uint64_t size)
{
	if (fetch->kind == EXO_FETCH_BYTES)
		return result ? FAILED : (int64_t)size;
	return string_size(fetch, result, size);
}

/* By way of the stack, where the kernel's check of a copy's object takes no lock. */
static NOINLINE int64_t copy_from_user(const struct exo_fetch *fetch, uint64_t address,
				       uint64_t *to, uint64_t size)
{
	uint64_t words[EXO_COPIES_WORDS], reader = KIT.read_user[fetch->kind];

	if (!reader || !may_read_user())
		return FAILED;

	int64_t copied = size_read(fetch, call_reader(reader, words, address, size), size);

#pragma nounroll
	for (int64_t i = (copied - 1) >> 3; i >= 0; i--)
		// NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign)
		to[i] = words[i];
	return copied;
}

static NOINLINE int64_t copy_from_kernel(const struct exo_fetch *fetch, uint64_t address,
					 uint64_t *to, uint64_t size)
{
	typedef uint64_t __attribute__((aligned(1))) loose_word;

	if (fetch->kind == EXO_FETCH_OWN) {
		uint64_t at = 0;

#pragma nounroll
		do
			to[at / 8] = *(const loose_word *)(address + at);
		while ((at += 8) < size);
		return (int64_t)size;
	}
	if ((int64_t)address >= 0 || !lies_in_ram(address, size))
		return FAILED;
	return size_read(fetch, call_reader(KIT.read_kernel[fetch->kind], to, address, size), size);
}

/*
 * Returns how many bytes it has copied, 0 behind NULL or an ERR_PTR(), or FAILED. Most copies are
 * of fields in the largest stretch of RAM.
 */
static ALWAYS_INLINE int64_t copy(const struct exo_fetch *fetch, uint64_t address, uint64_t *to,
				  int64_t room)
{
	uint64_t size = fetch->size;

	if (RARELY((int64_t)size > room)) {
		if (room <= 0 || fetch->kind != EXO_FETCH_STRING)
			return FAILED;
		size = room;
	}
	if (fetch->kind == EXO_FETCH_BYTES &&
	    holds(KIT.ram[0].start, KIT.ram[0].size, address, size))
		return call_reader(KIT.read_kernel[EXO_FETCH_BYTES], to, address, size) ?
			       FAILED :
			       (int64_t)fetch->size;
	if (RARELY(address - fetch->offset + LAST_ERRNO <= 2 * LAST_ERRNO) &&
	    fetch->from != EXO_FROM_NOTHING)
		return (int64_t)(*to = 0);
	if (fetch->may_be_users && is_users(address))
		return copy_from_user(fetch, address, to, size);
	return copy_from_kernel(fetch, address, to, size);
}

/* Appends the copies at `at`. Returns the last of them, or NULL if any is left to the host. */
static ALWAYS_INLINE uint64_t *fetch_all(struct exo_cpu *cpu, const struct exo_live *live,
					 const struct exo_fetch *fetch, uint64_t *at,
					 const uint64_t *end)
{
	uint64_t bases[EXO_FROM_FETCH + EXO_MAX_FETCHES], *found = &bases[EXO_FROM_FETCH];

	bases[EXO_FROM_NOTHING] = 0;
	bases[EXO_FROM_TASK] = cpu_task();
	begin_calling(cpu);
	disable_faults(1);
	for (;;) {
		uint64_t from = fetch->from, *to = at + EXO_COPY_HEAD_WORDS;
		uint64_t address =
			(from < EXO_FROM_NOTHING ? live->words : bases)[from] + fetch->offset;

		at[0] = address;

		int64_t size = copy(fetch, address, to, (int64_t)end - (int64_t)to);

		if (RARELY(size == FAILED))
			break;
		at[1] = size;
		if (!(fetch = (const struct exo_fetch *)fetch->next)) {
			disable_faults(-1);
			return at;
		}
		*found++ = *to;
		at = behind(at);
	}
	disable_faults(-1);
	return NULL;
}

/* Appends the first copy, of the string at a user's address. Returns where it ends, or NULL. */
static ALWAYS_INLINE uint64_t *add_string(struct exo_cpu *cpu, const struct exo_fetch *fetch,
					  uint64_t address, uint64_t *at)
{
	uint64_t words[STRING_WORDS], *to = at + EXO_COPY_HEAD_WORDS;
	uint64_t most = fetch->size < sizeof(words) ? fetch->size : sizeof(words);

	_Static_assert(STRING_WORDS % WORDS_AT_ONCE == 0, "");
	if (RARELY(!may_read_user()))
		return NULL;
	at[0] = address;
	begin_calling(cpu);
	disable_faults(1);

	int64_t size = string_size(
		fetch, call_reader(KIT.read_user[EXO_FETCH_STRING], words, address, most), most);

	disable_faults(-1);
	if (RARELY(size == FAILED))
		return NULL;
	at[1] = size;

	uint64_t count = (uint64_t)(size + 7) / 8, i = 0;

#pragma nounroll
	do
		__builtin_memcpy(to + i, words + i, WORDS_AT_ONCE * sizeof(*to));
	while ((i += WORDS_AT_ONCE) < count);
	return to + count;
}

/* Returns where it ends, or NULL. */
static NOINLINE uint64_t *add_stack(const struct exo_live *live, uint32_t kind, uint64_t *at,
				    const uint64_t *end)
{
	uint64_t *to = at + EXO_COPY_HEAD_WORDS;
	struct frame frame = { .pc = live->caller };

	find_callers_frame(live, kind, &frame.fp, &frame.sp);
	/* Behind a wrap, the real caller is in the last of our frames. */
	if (frame.sp != live->sp)
		frame.pc = word_at(frame.sp - EXO_FRAME_CALLER);

	uint32_t count = to < end ? walk_stack(frame, to, end - to) : 0;

	if (!count)
		return NULL;
	at[0] = EXO_COPY_OF_STACK;
	at[1] = 8 * (uint64_t)count;
	return to + count;
}

/* Copies leave half of the ring to the records that have no hypercall to fall back on. */
static NOINLINE bool find_spare_room(struct exo_cpu *cpu)
{
	uint64_t most =
		EXO_COPIES_WORDS / EXO_PIECE_WORDS * sizeof(struct exo_piece) + EXO_RECORD_MAX;
	uint64_t size = cpu->ring_end - cpu->ring, used = cpu->head - ACQUIRE(cpu->tail);
	int64_t spare = (int64_t)(size / 2 - ((int64_t)used < 0 ? used + size : used));

	if (spare < (int64_t)most || !find_room(cpu, most))
		return false;
	cpu->spare_end = cpu->head + (spare < cpu->room ? spare : cpu->room) - most;
	return true;
}

static ALWAYS_INLINE void *label(struct exo_piece *piece, uint32_t site, uint32_t at,
				 uint32_t length, uint64_t time)
{
	piece->tag = exo_tag(site, length, EXO_KIND_PIECE);
	piece->offset = 8 * at;
	piece->time = time;
	return piece->words + length;
}

/* Makes pieces of the words that begin in the first and run on past it. Returns where they end. */
static NOINLINE void *cut_into_pieces(struct exo_piece *first, uint32_t site, uint32_t count,
				      uint64_t time)
{
	const uint64_t *words = (const uint64_t *)((uint64_t)first + PIECE_HEAD);
	uint64_t pieces = (count + EXO_PIECE_WORDS - 1) / EXO_PIECE_WORDS;

	for (uint32_t i = pieces, until = count; i--; until = i * EXO_PIECE_WORDS) {
		uint32_t at = i * EXO_PIECE_WORDS;

#pragma nounroll
		for (uint64_t word = until - at; i && word--;)
			first[i].words[word] = words[at + word];
		label(&first[i], site, at, until - at, time);
	}
	return (void *)((uint64_t)(words + count) + (pieces - 1) * PIECE_HEAD);
}

/* The pieces and their entry appear together. `string` is for EXO_ACTION_COPY_STRING, or NULL. */
static ALWAYS_INLINE bool try_copying(struct exo_cpu *cpu, const struct exo_live *live,
				      const struct exo_step *step, const uint64_t *string)
{
	record_clock(cpu);
	if (RARELY(cpu->head >= cpu->spare_end) && !find_spare_room(cpu))
		return false;

	struct exo_piece *first = (struct exo_piece *)cpu->head;
	uint64_t *words = (uint64_t *)(cpu->head + PIECE_HEAD), *at = words + EXO_COPIES_FIRST;
	const uint64_t *end = words + EXO_COPIES_WORDS;

	first->time = cpu_counter();
	words[EXO_COPIES_TASK] = cpu_task();
	words[EXO_COPIES_STEP] = (uint64_t)step;
	if (string) {
		if (!(at = add_string(cpu, (const void *)step->other, *string, at)))
			return false;
	} else if (step->other) {
		if (!(at = fetch_all(cpu, live, (const void *)step->other, at, end)))
			return false;
		at = behind(at);
	}

	uint32_t kind = ((const struct exo_step *)step->next)->low & EXO_KIND_CALL;

	if (!string && step->low && !(at = add_stack(live, kind, at, end)))
		return false;

	uint32_t tag = ops_of(live)->tag & ~7U, site = exo_tag_site(tag), count = at - words;
	struct exo_record *record = count <= EXO_PIECE_WORDS ?
					    label(first, site, 0, count, first->time) :
					    cut_into_pieces(first, site, count, first->time);

	fill_record(record, live, tag | kind);
	count_wait(live, first->time, record->time);
	cpu->room = 0;
	RELEASE(cpu->head, (uint64_t)&record->words[exo_tag_words(tag)]);
	return true;
}

static ALWAYS_INLINE const struct exo_step *
copy_or_pass(const struct exo_live *live, const struct exo_step *step, const uint64_t *string)
{
	uint64_t mask = cpu_mask_interrupts();
	struct exo_cpu *cpu = own_block();

	if (can_read(cpu, live->sp)) {
		WRITE(cpu->busy, EXO_BUSY_WRITING);
		__atomic_signal_fence(__ATOMIC_SEQ_CST);
		if (try_copying(cpu, live, step, string))
			step = (const struct exo_step *)step->next;
		RELEASE(cpu->busy, 0);
	}
	cpu_unmask_interrupts(mask);
	return (const struct exo_step *)step->next;
}

NOINLINE const struct exo_step *copy_and_record(const struct exo_live *live,
						const struct exo_step *step)
{
	return copy_or_pass(live, step, NULL);
}

const struct exo_step *copy_string_and_record(const struct exo_live *live,
					      const struct exo_step *step)
{
	uint64_t address = live->words[((const struct exo_fetch *)step->other)->from];

	if (RARELY(address <= LAST_ERRNO || !is_users(address)))
		return copy_and_record(live, step);
	return copy_or_pass(live, step, &address);
}

const struct exo_step *test_memory(const struct exo_live *live, const struct exo_step *step)
{
	const struct exo_fetch *first = (const struct exo_fetch *)step->fetches;
	uint64_t words[TEST_WORDS + 1], next = first->doubt, mask = cpu_mask_interrupts();
	struct exo_cpu *cpu = own_block();

	if (can_read(cpu, live->sp)) {
		const uint64_t *last = fetch_all(cpu, live, first, words, words + TEST_WORDS);

		if (last && last[1])
			next = ((last[EXO_COPY_HEAD_WORDS] - step->low) & step->mask) <=
					       step->span ?
				       step->next :
				       step->other;
		RELEASE(cpu->busy, 0);
	}
	cpu_unmask_interrupts(mask);
	return (const struct exo_step *)next;
}

const struct exo_step *spare_ours(const struct exo_step *step)
{
	uint64_t mask = cpu_mask_interrupts();
	bool ours = call_is_ours(own_block());

	cpu_unmask_interrupts(mask);
	return (const struct exo_step *)(ours ? step->other : step->next);
}
