/*
 * Reads memory for the host's expressions, so that a call needs no hypercall. All that is not plain
 * is left to one: a read that fails, a device's address, a long string, a crowded ring.
 */
#include "guest/common/ring.h"

#define LAST_ERRNO 4095
#define SERVING_SOFTIRQ 0x100
#define TEST_WORDS 16
#define PIECE_HEAD offsetof(struct exo_piece, words)
#define KIT exo_runtime.readers

static bool holds(uint64_t start, uint64_t size, uint64_t address, uint64_t wanted)
{
	return address - start < size && wanted <= size - (address - start);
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
static ALWAYS_INLINE bool may_read_user(uint64_t address)
{
	return !(address >> 56) && !(cpu_preempt_count() & (INTERRUPT_BITS | SERVING_SOFTIRQ)) &&
	       word_at(cpu_task() + KIT.task_memory);
}

static __attribute__((noinline)) bool lies_in_other_ram(uint64_t address, uint64_t size)
{
	for (size_t i = 1; i < EXO_RAM_RANGES; i++)
		if (holds(KIT.ram[i].start, KIT.ram[i].size, address, size))
			return true;
	return holds(task_stack(), 2 * exo_runtime.stack_span, address, size);
}

/* Negative if it fails. */
static ALWAYS_INLINE int64_t call_reader(const struct exo_fetch *fetch, unsigned int kind,
					 uint64_t *to, uint64_t address, uint64_t size)
{
	uint64_t reader = KIT.read_kernel[kind];

	if (!holds(KIT.ram[0].start, KIT.ram[0].size, address, size)) {
		reader = (int64_t)address < 0 ? reader : KIT.read_user[kind];
		if ((int64_t)address < 0 ?
			    !lies_in_other_ram(address, size) :
			    !reader || !fetch->may_be_users || !may_read_user(address))
			return -1;
	}
	return (int64_t)exo_call((uint64_t)to, address, size, 0, reader);
}

/* Returns how many bytes it has copied, or 0. There is room for a word at least. */
static ALWAYS_INLINE uint64_t copy(const struct exo_fetch *fetch, uint64_t address, uint64_t *to,
				   uint64_t room)
{
	typedef uint64_t __attribute__((aligned(1))) loose_word;
	uint64_t size = fetch->size;

	if (fetch->kind == EXO_FETCH_BYTES)
		return size > room || call_reader(fetch, EXO_FETCH_BYTES, to, address, size) ? 0 :
											       size;
	if (fetch->kind == EXO_FETCH_OWN) {
#pragma nounroll
		for (uint64_t at = 0; at < size && size <= room; at += 8)
			to[at / 8] = *(const loose_word *)(address + at);
		return size <= room ? size : 0;
	}

	int64_t length =
		call_reader(fetch, EXO_FETCH_STRING, to, address, size < room ? size : room);

	if (length < 0 || ((uint64_t)length >= room && size > room))
		return 0;
	/* It counts the NUL, though some kernels not an empty string's. The last may be made up. */
	return (uint64_t)length < size ? length ?: 1 : size - 1;
}

/* Appends the copies at `*at`. Returns the last of them, or NULL if any is left to the host. */
static ALWAYS_INLINE uint64_t *fetch_all(struct exo_cpu *cpu, const struct exo_live *live,
					 const struct exo_fetch *fetch, uint64_t **at,
					 const uint64_t *end)
{
	uint64_t bases[EXO_FROM_FETCH + EXO_MAX_FETCHES], *found = &bases[EXO_FROM_FETCH], *last;

	bases[EXO_FROM_NOTHING] = 0;
	bases[EXO_FROM_TASK] = cpu_task();
	begin_calling(cpu);
	disable_faults(1);
	do {
		uint64_t from = fetch->from, size = 0, *to = (last = *at) + EXO_COPY_HEAD_WORDS;
		uint64_t base = (from < EXO_FROM_NOTHING ? live->words : bases)[from];
		bool is_null = base + LAST_ERRNO <= 2 * LAST_ERRNO && from != EXO_FROM_NOTHING;

		if (to >= end ||
		    (!is_null && !(size = copy(fetch, base + fetch->offset, to, 8 * (end - to))))) {
			last = NULL;
			break;
		}
		*found++ = size ? *to : 0;
		last[0] = base + fetch->offset;
		last[1] = size;
		*at = to + (size + 7) / 8;
	} while ((fetch = (const struct exo_fetch *)fetch->next));
	disable_faults(-1);
	return last;
}

/* Returns where it ends, or NULL. */
static __attribute__((noinline)) uint64_t *add_stack(const struct exo_live *live, uint32_t kind,
						     uint64_t *at, const uint64_t *end)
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
static ALWAYS_INLINE bool find_spare_room(struct exo_cpu *cpu)
{
	uint64_t most =
		EXO_COPIES_WORDS / EXO_PIECE_WORDS * sizeof(struct exo_piece) + EXO_RECORD_MAX;
	uint64_t size = cpu->ring_end - cpu->ring, used = cpu->head - ACQUIRE(cpu->tail);

	if (((int64_t)used < 0 ? used + size : used) + most > size / 2)
		return false;
	return cpu->ring_end - cpu->head > most || find_room(cpu, most);
}

/* Returns where they end. It copies in pairs, so a word of junk may be written behind them. */
static ALWAYS_INLINE uint64_t write_pieces(uint64_t head, uint32_t site, const uint64_t *words,
					   uint32_t count, uint64_t time)
{
	uint32_t at = 0;

#pragma nounroll
	do {
		uint32_t length = count - at < EXO_PIECE_WORDS ? count - at : EXO_PIECE_WORDS;
		struct exo_piece *piece = (struct exo_piece *)head;
		uint64_t *to = piece->words;

		piece->tag = exo_tag(site, length, EXO_KIND_PIECE);
		piece->offset = 8 * at;
		piece->time = time;
		head += PIECE_HEAD + 8 * (uint64_t)length;
#pragma nounroll
		do {
			// NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign)
			uint64_t first = *words++, second = *words++;

			*to++ = first;
			*to++ = second;
		} while ((uint64_t)to < head);
	} while ((at += EXO_PIECE_WORDS) < count);
	return head;
}

/*
 * The buffer lies on the stack, where the kernel's check of a copy's object takes no lock. The
 * pieces and their entry appear together.
 */
static __attribute__((noinline)) bool try_copying(struct exo_cpu *cpu, const struct exo_live *live,
						  const struct exo_step *step, uint32_t kind)
{
	uint64_t words[EXO_COPIES_WORDS], *at = words + EXO_COPIES_FIRST;
	const uint64_t *end = words + EXO_COPIES_WORDS;

	record_clock(cpu);

	uint64_t began = cpu_counter();

	words[EXO_COPIES_TASK] = cpu_task();
	words[EXO_COPIES_STEP] = (uint64_t)step;
	if (!find_spare_room(cpu) ||
	    (step->other && !fetch_all(cpu, live, (const void *)step->other, &at, end)) ||
	    (step->low && !(at = add_stack(live, kind, at, end))))
		return false;

	uint32_t tag = ops_of(live)->tag & ~7U;
	struct exo_record *record = (struct exo_record *)write_pieces(cpu->head, exo_tag_site(tag),
								      words, at - words, began);

	fill_record(record, live, tag | (kind & EXO_KIND_CALL));
	count_wait(live, began, record->time);
	cpu->room = 0;
	RELEASE(cpu->head, (uint64_t)&record->words[exo_tag_words(tag)]);
	return true;
}

const struct exo_step *copy_and_record(const struct exo_live *live, const struct exo_step *step)
{
	const struct exo_step *next = (const struct exo_step *)step->next;
	uint64_t mask = cpu_mask_interrupts();
	struct exo_cpu *cpu = cpu_block(cpu_number());

	if (can_read(cpu, live->sp)) {
		WRITE(cpu->busy, EXO_BUSY_WRITING);
		__atomic_signal_fence(__ATOMIC_SEQ_CST);
		if (try_copying(cpu, live, step, next->low))
			next = (const struct exo_step *)next->next;
		RELEASE(cpu->busy, 0);
	}
	cpu_unmask_interrupts(mask);
	return next;
}

const struct exo_step *test_memory(const struct exo_live *live, const struct exo_step *step)
{
	const struct exo_fetch *first = (const struct exo_fetch *)step->fetches;
	uint64_t words[TEST_WORDS], *at = words, next = first->doubt, mask = cpu_mask_interrupts();
	struct exo_cpu *cpu = cpu_block(cpu_number());

	if (can_read(cpu, live->sp)) {
		const uint64_t *last = fetch_all(cpu, live, first, &at, words + TEST_WORDS);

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
	bool ours = call_is_ours(cpu_block(cpu_number()));

	cpu_unmask_interrupts(mask);
	return (const struct exo_step *)(ours ? step->other : step->next);
}
