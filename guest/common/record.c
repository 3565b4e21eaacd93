/*
 * Records and hypercalls in general. The trampolines record the common cases by themselves and come
 * here when the ring needs a look, for the less common cases, and for every hypercall.
 */
#include "guest/common/runtime.h"

/* The bits of the preempt count that only an interrupt or an NMI changes. */
#define INTERRUPT_BITS 0x7fff0000
/* A host that lives but does not answer is given this many times the usual patience. */
#define ANSWER_PATIENCE 8

#define ALWAYS_INLINE inline __attribute__((always_inline))

static struct exo_frame *frame_at(uint64_t fp)
{
	return (struct exo_frame *)(fp + CPU_FP_TO_SP) - 1;
}

static bool is_return(uint32_t kind)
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
	for (uint32_t i = CPU_ARGUMENT_REGISTERS; i < words; i++)
		record->words[i] = ((const uint64_t *)record->sp)[i - CPU_ARGUMENT_REGISTERS];
	if (kind == EXO_KIND_WHOLE) {
		record->words[words + EXO_OUTCOME_RESULT] = live->words[0];
		record->words[words + EXO_OUTCOME_ENTRY_TIME] = frame->time;
		record->words[words + EXO_OUTCOME_SECOND_RESULT] = live->words[CPU_SECOND_RESULT];
		caller = exo_runtime.hook;
	}
	/* More than one frame means tail calls between wrapped functions. */
	for (; caller == exo_runtime.hook; frame = frame_at(frame->fp))
		caller = frame->caller;
	record->value = caller;
}

/* Finds room for the largest record, and keeps a word free so that full differs from empty. */
static bool find_room(struct exo_cpu *cpu)
{
	uint64_t tail = ACQUIRE(cpu->tail), head = cpu->head;
	uint64_t end = head < tail ? tail : cpu->ring_end;

	if (head >= tail && end - head <= EXO_RECORD_MAX && tail - cpu->ring > EXO_RECORD_MAX) {
		*(uint32_t *)head = EXO_KIND_WRAP;
		head = cpu->ring;
		end = tail;
		RELEASE(cpu->head, head);
	}
	cpu->room = (int64_t)(end - head) - 8;
	return cpu->room >= EXO_RECORD_MAX;
}

static void commit(struct exo_cpu *cpu, uint32_t size)
{
	cpu->room -= size;
	RELEASE(cpu->head, cpu->head + size);
}

/* Tells the host how the counter and the guest's clock stand to each other just now. */
static ALWAYS_INLINE void record_clock(struct exo_cpu *cpu)
{
	uint64_t wanted = READ(cpu->clock_wanted);

	if (wanted == cpu->clock_sampled || !find_room(cpu))
		return;

	struct exo_record *record = (struct exo_record *)cpu->head;

	/* What the clock calls may be traced too; without room, it ends up in record_action(). */
	cpu->room = 0;
	cpu->calling_context = cpu_preempt_count();
	WRITE(cpu->busy, EXO_BUSY_CALLING);
	read_clock(&record->time, &record->value);
	WRITE(cpu->busy, EXO_BUSY_WRITING);
	record->tag = EXO_KIND_CLOCK;
	cpu->clock_sampled = wanted;
	commit(cpu, EXO_RECORD_SHORT);
}

static const struct exo_ops *ops_of(const struct exo_live *live)
{
	return (const struct exo_ops *)live->ops;
}

static struct exo_counters *counters_of(const struct exo_live *live)
{
	return (struct exo_counters *)(ops_of(live)->counters +
				       ((uint64_t)cpu_number() << EXO_COUNTERS_SHIFT));
}

/* Each end is rounded by itself, so that many short waits add up without a bias. */
static void count_wait(const struct exo_live *live, uint64_t since)
{
	struct exo_counters *counters = counters_of(live);

	WRITE(counters->waited,
	      counters->waited + (cpu_counter() >> EXO_WAITED_SHIFT) - (since >> EXO_WAITED_SHIFT));
}

static bool wait_for_room(struct exo_cpu *cpu, const struct exo_live *live)
{
	struct patience patience = { 0 };
	uint64_t since = cpu_counter();
	bool found = false;

	WRITE(cpu->busy, EXO_BUSY_WAITING);
	while (!found && READ(shared()->wait_when_full) && host_is_there(&patience))
		found = find_room(cpu);
	WRITE(cpu->busy, EXO_BUSY_WRITING);
	count_wait(live, since);
	return found;
}

static ALWAYS_INLINE bool record_in_ring(struct exo_cpu *cpu, const struct exo_live *live,
					 uint32_t tag)
{
	if (!find_room(cpu) && !wait_for_room(cpu, live))
		return false;
	fill_record((struct exo_record *)cpu->head, live, tag);
	commit(cpu, exo_record_size(tag));
	return true;
}

/* The host reads a hypercall's payload in place, but the entry that it queues needs one too. */
static bool record_pieces(struct exo_cpu *cpu, const struct exo_live *live,
			  const struct payload *payload)
{
	uint32_t count = (payload->size + 7) / 8, site = exo_tag_site(ops_of(live)->tag);

	count_wait(live, payload->began);
	for (uint32_t at = 0; at < count; at += EXO_PIECE_WORDS) {
		uint32_t words = count - at < EXO_PIECE_WORDS ? count - at : EXO_PIECE_WORDS;

		if (!find_room(cpu) && !wait_for_room(cpu, live))
			return false;

		struct exo_piece *piece = (struct exo_piece *)cpu->head;

		piece->tag = exo_tag(site, words, EXO_KIND_PIECE);
		piece->offset = 8 * at;
		piece->time = cpu_counter();
		for (uint32_t i = 0; i < words; i++)
			piece->words[i] = payload->words[at + i];
		commit(cpu, exo_record_size(piece->tag));
	}
	return true;
}

static void copy_near(struct exo_cpu *cpu, const struct payload *payload)
{
	for (uint32_t i = 0; payload->size <= EXO_NEAR_PAYLOAD && 8 * i < payload->size; i++)
		WRITE(cpu->payload[i], payload->words[i]);
}

/* The record's caller lies beyond all our frames, and so must what a stack is unwound from. */
static ALWAYS_INLINE void find_callers_frame(struct exo_question *question,
					     const struct exo_live *live, uint32_t kind)
{
	uint64_t fp = live->fp, sp = live->sp;

	for (bool ours = kind != EXO_KIND_ENTRY || live->caller == exo_runtime.hook; ours;) {
		const struct exo_frame *frame = frame_at(fp);

		ours = frame->caller == exo_runtime.hook;
		fp = frame->fp;
		sp = (uint64_t)(frame + 1);
	}
	question->fp = fp;
	question->sp = sp;
}

static ALWAYS_INLINE bool ask_host(struct exo_cpu *cpu, const struct exo_live *live, uint32_t tag,
				   const struct exo_step *step)
{
	struct exo_question *question = &cpu->question;
	struct patience patience = { 0 };
	uint32_t request = cpu->request + 1, kind = exo_tag_kind(tag);
	bool answered = true;

	if (!host_heartbeat())
		return false;
	/* The answer may replace all argument registers. */
	if (exo_tag_words(tag) < CPU_ARGUMENT_REGISTERS)
		tag = exo_tag(exo_tag_site(tag), CPU_ARGUMENT_REGISTERS, kind);
	fill_record(&question->record, live, tag);
	question->task = cpu_task();
	find_callers_frame(question, live, kind);
	question->cookie = kind == EXO_KIND_WHOLE ? frame_at(live->fp)->cookie : 0;
	question->can_ask_at_return = step->mask;
	RELEASE(cpu->request, request);

	if (exo_runtime.doorbell == EXO_DOORBELL_NATIVE)
		cpu_ring_doorbell(cpu_number());
	else if (exo_runtime.doorbell == EXO_DOORBELL_STORE)
		RELEASE(*(uint32_t *)exo_runtime.doorbell_page, cpu_number());

	while (answered && ACQUIRE(cpu->reply) != request) {
		uint64_t limit = READ(shared()->patience) * ANSWER_PATIENCE;

		if (!host_is_there(&patience) ||
		    (limit && cpu_counter() - question->record.time > limit)) {
			RELEASE(cpu->given_up, request);
			answered = false;
		}
	}
	count_wait(live, question->record.time);
	return answered;
}

static void prepare_return(const struct exo_answer *answer, const struct exo_live *live,
			   const struct exo_step *step)
{
	struct exo_frame *frame = frame_at(live->fp);

	frame->cookie = answer->cookie;
	if (answer->flags & EXO_ANSWER_NO_RETURN)
		frame->step = step->other;
	else if (answer->flags & EXO_ANSWER_ASK_AT_RETURN && step->mask)
		frame->step = step->mask;
	/* On arm64 that is the address for a result in memory, which the body need not preserve. */
	if (exo_tag_words(ops_of(live)->tag) < CPU_ARGUMENT_REGISTERS)
		frame->words[CPU_ARGUMENT_REGISTERS - 1] = live->extra;
}

static ALWAYS_INLINE const struct exo_step *obey(const struct exo_answer *answer,
						 struct exo_live *live, const struct exo_step *step)
{
	uint64_t flags = answer->flags;

	if (step->low == EXO_KIND_WHOLE) {
		if (flags & EXO_ANSWER_RESULT)
			live->words[0] = answer->result;
		return (const struct exo_step *)step->next;
	}
	if (step->low == EXO_KIND_CALL)
		prepare_return(answer, live, step);
	else if (flags & EXO_ANSWER_ASK_AT_RETURN && step->mask)
		return (const struct exo_step *)step->mask;
	for (size_t i = 0; flags & EXO_ANSWER_WORDS && i < CPU_ARGUMENT_REGISTERS; i++)
		live->words[i] = answer->words[i];
	if (flags & EXO_ANSWER_RESULT)
		cpu_return_at_once(live, answer->result);
	else if (flags & EXO_ANSWER_JUMP)
		live->resume = answer->ip;
	else
		return (const struct exo_step *)step->next;
	return &shared()->steps[EXO_RESUME_STEP];
}

static void count_loss(struct exo_cpu *cpu, const struct exo_live *live, bool only_the_return)
{
	struct exo_counters *counters = counters_of(live);

	if (only_the_return)
		CPU_INCREMENT(counters->lost_returns);
	else
		CPU_INCREMENT(counters->lost);
	CPU_INCREMENT(cpu->lost);
}

static ALWAYS_INLINE const struct exo_step *
record(struct exo_live *live, const struct exo_step *step, const struct payload *payload)
{
	const struct exo_step *next = (const struct exo_step *)step->next;
	uint32_t kind = step->low, tag = ops_of(live)->tag | kind;
	bool hypercall = step->action == EXO_ACTION_HYPERCALL, done = false, ours = false;
	uint64_t mask = cpu_mask_interrupts();
	struct exo_cpu *cpu = cpu_block(cpu_number());
	uint32_t busy = READ(cpu->busy);

	if (busy) {
		/* An NMI, or the clock that we are reading: not a call of the guest's own. */
		ours = busy == EXO_BUSY_CALLING &&
		       !((cpu_preempt_count() ^ cpu->calling_context) & INTERRUPT_BITS);
	} else {
		WRITE(cpu->busy, EXO_BUSY_WRITING);
		__atomic_signal_fence(__ATOMIC_SEQ_CST);
		record_clock(cpu);
		if (hypercall && payload && payload->words)
			copy_near(cpu, payload);
		if (!payload || (payload->words && record_pieces(cpu, live, payload)))
			done = hypercall ? ask_host(cpu, live, tag, step) :
					   record_in_ring(cpu, live, tag);
		if (done && hypercall) {
			next = obey(&cpu->answer, live, step);
			done = !(cpu->answer.flags & EXO_ANSWER_LOST);
		}
		RELEASE(cpu->busy, 0);
	}
	if (!done && !ours)
		count_loss(cpu, live, is_return(kind) || (kind == EXO_KIND_WHOLE && hypercall));
	if (!done && kind == EXO_KIND_CALL)
		frame_at(live->fp)->step = step->other;
	cpu_unmask_interrupts(mask);
	return next;
}

const struct exo_step *record_action(struct exo_live *live, const struct exo_step *step)
{
	return record(live, step, NULL);
}

void record_with_payload(struct exo_live *live, const struct exo_step *step,
			 const struct payload *payload)
{
	record(live, step, payload);
}
