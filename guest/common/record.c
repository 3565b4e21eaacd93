/*
 * Records and hypercalls in general. The trampolines record the common cases by themselves and come
 * here when the ring needs a look, for the less common cases, and for every hypercall.
 */
#include "guest/common/ring.h"

/* A host that lives but does not answer is given this many times the usual patience. */
#define ANSWER_PATIENCE 8

NOINLINE void record_wanted_clock(struct exo_cpu *cpu)
{
	uint64_t wanted = READ(cpu->clock_wanted);

	__atomic_store_n(&shared()->stirs[cpu_number()], wanted, __ATOMIC_SEQ_CST);
	if (!find_room(cpu, EXO_RECORD_MAX))
		return;

	struct exo_record *record = (struct exo_record *)cpu->head;

	begin_calling(cpu);
	read_clock(&record->time, &record->value);
	WRITE(cpu->busy, EXO_BUSY_WRITING);
	record->tag = EXO_KIND_CLOCK;
	cpu->clock_sampled = wanted;
	commit(cpu, EXO_RECORD_SHORT);
}

static NOINLINE bool wait_for_room(struct exo_cpu *cpu, const struct exo_live *live)
{
	struct patience patience = { 0 };
	uint64_t since = cpu_counter();
	bool found = false;

	WRITE(cpu->busy, EXO_BUSY_WAITING);
	while (!found && READ(shared()->wait_when_full) && host_is_there(&patience))
		found = find_room(cpu, EXO_RECORD_MAX);
	WRITE(cpu->busy, EXO_BUSY_WRITING);
	count_wait(live, since, cpu_counter());
	return found;
}

static ALWAYS_INLINE bool get_room(struct exo_cpu *cpu, const struct exo_live *live)
{
	return !RARELY(cpu->room < EXO_RECORD_MAX) || find_room(cpu, EXO_RECORD_MAX) ||
	       wait_for_room(cpu, live);
}

static ALWAYS_INLINE bool record_in_ring(struct exo_cpu *cpu, const struct exo_live *live,
					 uint32_t tag)
{
	if (!get_room(cpu, live))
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
	const uint64_t *from = payload->words;

	count_wait(live, payload->began, cpu_counter());
	for (uint32_t at = 0; at < count; at += EXO_PIECE_WORDS) {
		uint32_t words = count - at < EXO_PIECE_WORDS ? count - at : EXO_PIECE_WORDS;

		if (!get_room(cpu, live))
			return false;

		struct exo_piece *piece = (struct exo_piece *)cpu->head;

		piece->tag = exo_tag(site, words, EXO_KIND_PIECE);
		piece->offset = 8 * at;
		piece->time = cpu_counter();
		for (uint32_t i = 0; i < words; i++)
			piece->words[i] = from[at + i];
		commit(cpu, exo_record_size(piece->tag));
	}
	return true;
}

static void copy_near(struct exo_cpu *cpu, const struct payload *payload)
{
	for (uint32_t i = 0; payload->size <= EXO_NEAR_PAYLOAD && 8 * i < payload->size; i++)
		WRITE(cpu->payload[i], payload->words[i]);
}

static ALWAYS_INLINE bool ask_host(struct exo_cpu *cpu, const struct exo_live *live, uint32_t tag,
				   const struct exo_step *step)
{
	struct exo_question *question = &cpu->question;
	struct patience patience = { 0 };
	uint32_t request = cpu->request + 1, kind = exo_tag_kind(tag);
	uint32_t *bells = (uint32_t *)exo_runtime.doorbell_page;
	bool answered = true;

	if (!host_heartbeat())
		return false;
	/* The answer may replace all argument registers. */
	if (exo_tag_words(tag) < CPU_ARGUMENT_REGISTERS)
		tag = exo_tag(exo_tag_site(tag), CPU_ARGUMENT_REGISTERS, kind);
	fill_record(&question->record, live, tag);
	question->task = cpu_task();
	find_callers_frame(live, kind, &question->fp, &question->sp);
	question->cookie = kind == EXO_KIND_WHOLE ? frame_at(live->fp)->cookie : 0;
	question->can_ask_at_return = step->mask;
	RELEASE(cpu->request, request);

	if (exo_runtime.doorbell == EXO_DOORBELL_NATIVE)
		cpu_ring_doorbell(cpu_number());
	else if (exo_runtime.doorbell == EXO_DOORBELL_STORE)
		RELEASE(*bells, cpu_number());
	else
		RELEASE(bells[cpu_number()], bells[cpu_number()] + 1);

	while (answered && ACQUIRE(cpu->reply) != request) {
		uint64_t limit = READ(shared()->patience) * ANSWER_PATIENCE;

		if (!host_is_there(&patience) ||
		    (limit && cpu_counter() - question->record.time > limit)) {
			RELEASE(cpu->given_up, request);
			answered = false;
		}
	}
	count_wait(live, question->record.time, cpu_counter());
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

static ALWAYS_INLINE const struct exo_step *record(struct exo_live *live,
						   const struct exo_step *step,
						   const struct payload *payload, bool hypercall)
{
	const struct exo_step *next = (const struct exo_step *)step->next;
	uint32_t kind = step->low, tag = ops_of(live)->tag | kind;
	bool done = false, ours = false;
	uint64_t mask = cpu_mask_interrupts();
	struct exo_cpu *cpu = own_block();

	if (RARELY(READ(cpu->busy))) {
		/* An NMI, or something that we have called: not a call of the guest's own. */
		ours = call_is_ours(cpu);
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
	return record(live, step, NULL, false);
}

const struct exo_step *hypercall_action(struct exo_live *live, const struct exo_step *step)
{
	return record(live, step, NULL, true);
}

void record_with_payload(struct exo_live *live, const struct exo_step *step,
			 const struct payload *payload)
{
	record(live, step, payload, step->action == EXO_ACTION_HYPERCALL);
}
