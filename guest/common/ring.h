/* The parts of a record, for a CPU that has masked its interrupts and marked its block busy. */
#pragma once

#include "guest/common/runtime.h"

/* The bits of the preempt count that only an interrupt or an NMI changes. */
#define INTERRUPT_BITS 0x7fff0000

/* The compiler would keep it as a base and an index, in two registers. */
static inline struct exo_cpu *own_block(void)
{
	struct exo_cpu *cpu = cpu_block(cpu_number());

	__asm__("" : "+r"(cpu));
	return cpu;
}

static inline struct exo_frame *frame_at(uint64_t fp)
{
	return (struct exo_frame *)(fp + CPU_FP_TO_SP) - 1;
}

static inline bool is_return(uint32_t kind)
{
	return kind == EXO_KIND_RETURN || kind == EXO_KIND_WIDE_RETURN;
}

static ALWAYS_INLINE void fill_task(struct exo_record *record)
{
	uint64_t task = cpu_task();
	uint64_t comm = task + field(EXO_FIELD_COMM);
	typedef uint64_t __attribute__((aligned(1))) loose_word;

	record->preempt_count = cpu_preempt_count();
	record->tid = *(const int32_t *)(task + field(EXO_FIELD_TID));
	record->pid = *(const int32_t *)(task + field(EXO_FIELD_PID));
	/* On riscv64, a word that may be unaligned is loaded byte by byte. */
#pragma unroll
	for (size_t i = 0; i < 2; i++)
		record->comm[i] = comm % sizeof(uint64_t) ? ((const loose_word *)comm)[i] :
							    READ(((const uint64_t *)comm)[i]);
}

/* It needs room for the largest record, though only the first exo_record_size() bytes count. */
static ALWAYS_INLINE void fill_record(struct exo_record *record, const struct exo_live *live,
				      uint32_t tag)
{
	uint32_t kind = exo_tag_kind(tag), words = exo_tag_words(tag);
	const struct exo_frame *frame = frame_at(live->fp);
	const uint64_t *registers = kind == EXO_KIND_WHOLE ? frame->words : live->words;
	uint64_t caller = live->caller;

	record->tag = tag;
	record->time = cpu_counter();
	record->sp = kind == EXO_KIND_ENTRY ? live->sp : (uint64_t)(frame + 1);
	fill_task(record);
	if (is_return(kind)) {
		record->value = live->words[0];
		record->words[0] = live->words[CPU_SECOND_RESULT];
		return;
	}
#pragma unroll
	for (uint32_t i = 0; i < CPU_ARGUMENT_REGISTERS; i++)
		record->words[i] = registers[i];
	for (uint32_t i = CPU_ARGUMENT_REGISTERS; RARELY(i < words); i++)
		record->words[i] = ((const uint64_t *)record->sp)[i - CPU_ARGUMENT_REGISTERS];
	if (kind == EXO_KIND_WHOLE) {
		record->words[words + EXO_OUTCOME_RESULT] = live->words[0];
		record->words[words + EXO_OUTCOME_ENTRY_TIME] = frame->time;
		record->words[words + EXO_OUTCOME_SECOND_RESULT] = live->words[CPU_SECOND_RESULT];
		caller = exo_runtime.hook;
	}
	/* More than one frame means tail calls between wrapped functions. */
	for (; RARELY(caller == exo_runtime.hook); frame = frame_at(frame->fp))
		caller = frame->caller;
	record->value = caller;
}

/* Finds room for so many bytes in a row, and keeps a word free so that full differs from empty. */
static inline bool find_room(struct exo_cpu *cpu, uint64_t size)
{
	uint64_t tail = ACQUIRE(cpu->tail), head = cpu->head;
	uint64_t end = head < tail ? tail : cpu->ring_end;

	if (head >= tail && end - head <= size && tail - cpu->ring > size) {
		*(uint32_t *)head = EXO_KIND_WRAP;
		cpu->spare_end = 0;
		head = cpu->ring;
		end = tail;
		RELEASE(cpu->head, head);
	}
	cpu->room = (int64_t)(end - head) - 8;
	return cpu->room >= (int64_t)size;
}

static inline void commit(struct exo_cpu *cpu, uint32_t size)
{
	cpu->room -= size;
	RELEASE(cpu->head, cpu->head + size);
}

/* What we call may be traced too. Without room, any record of it ends up in record_action(). */
static inline void begin_calling(struct exo_cpu *cpu)
{
	cpu->calling_context = cpu_preempt_count();
	WRITE(cpu->busy, EXO_BUSY_CALLING);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	cpu->room = 0;
}

static inline bool call_is_ours(const struct exo_cpu *cpu)
{
	return READ(cpu->busy) == EXO_BUSY_CALLING &&
	       !((cpu_preempt_count() ^ cpu->calling_context) & INTERRUPT_BITS);
}

void record_wanted_clock(struct exo_cpu *cpu);

/* Tells the host how the counter and the guest's clock stand to each other, if it has asked. */
static ALWAYS_INLINE void record_clock(struct exo_cpu *cpu)
{
	if (RARELY(READ(cpu->clock_wanted) != cpu->clock_sampled))
		record_wanted_clock(cpu);
}

static inline const struct exo_ops *ops_of(const struct exo_live *live)
{
	return (const struct exo_ops *)live->ops;
}

static inline struct exo_counters *counters_of(const struct exo_live *live)
{
	return (struct exo_counters *)(ops_of(live)->counters +
				       ((uint64_t)cpu_number() << EXO_COUNTERS_SHIFT));
}

/* Each end is rounded by itself, so that many short waits add up without a bias. */
static inline void count_wait(const struct exo_live *live, uint64_t since, uint64_t until)
{
	struct exo_counters *counters = counters_of(live);

	WRITE(counters->waited,
	      counters->waited + (until >> EXO_WAITED_SHIFT) - (since >> EXO_WAITED_SHIFT));
}

/* The record's caller lies beyond all our frames, and so must what a stack is unwound from. */
static ALWAYS_INLINE void find_callers_frame(const struct exo_live *live, uint32_t kind,
					     uint64_t *callers_fp, uint64_t *callers_sp)
{
	uint64_t fp = live->fp, sp = live->sp;

	for (bool ours = kind != EXO_KIND_ENTRY || live->caller == exo_runtime.hook; ours;) {
		const struct exo_frame *frame = frame_at(fp);

		ours = frame->caller == exo_runtime.hook;
		fp = frame->fp;
		sp = (uint64_t)(frame + 1);
	}
	*callers_fp = fp;
	*callers_sp = sp;
}
