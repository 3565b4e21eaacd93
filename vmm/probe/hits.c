#include "vmm/probe/hits.h"

#include <string.h>

#define USUAL_WORDS 8

/* A copy of known size is faster. What lies past `count` words is our own memory. */
static inline void copy_arguments(uint64_t *to, const uint64_t *from, uint32_t count)
{
	copy_words(to, from, USUAL_WORDS);
	if (count > USUAL_WORDS)
		copy_words(to + USUAL_WORDS, from + USUAL_WORDS, PROTOTYPE_MAX_WORDS - USUAL_WORDS);
}

/* Of a WHOLE record. */
static inline const uint64_t *outcome_of(const struct exo_record *record)
{
	return record->words + exo_tag_words(record->tag);
}

static inline struct site *site_of(const struct hits *hits, const struct exo_record *record)
{
	const struct site_list *sites = &hits->setup->table.by_slot;
	uint32_t slot = exo_tag_site(record->tag);

	return slot < sites->count ? sites->items[slot] : NULL;
}

static inline enum context context_of(const struct context_masks *masks, uint32_t preempt_count)
{
	if (preempt_count & masks->nmi)
		return CONTEXT_NMI;
	if (preempt_count & masks->hardirq)
		return CONTEXT_HARDIRQ;
	return preempt_count & masks->serving_softirq ? CONTEXT_SOFTIRQ : CONTEXT_TASK;
}

/* The context of a sample or a trap is that of the code which it has interrupted. */
static uint32_t before_interrupt(const struct hits *hits, const struct site *site, uint32_t count)
{
	const struct context_masks *masks = &hits->masks;

	if (site->function.source == SOURCE_SAMPLER)
		return count & ~masks->hardirq;
	/* x86-64 and riscv64 count a trap as an NMI, and that as a hard interrupt too. */
	if (hits->setup->runtime.machine->arch->id == ARCH_ARM64 || !(count & masks->nmi))
		return count;
	return count - (masks->nmi & -masks->nmi) - (masks->hardirq & -masks->hardirq);
}

static inline void decode(const struct hits *hits, const struct site *site, unsigned int cpu,
			  const struct exo_record *record, struct call *out)
{
	out->function = &site->function;
	out->cpu = cpu;
	out->pid = record->pid;
	out->tid = record->tid;
	out->context = context_of(&hits->masks,
				  function_has_stack(&site->function) ?
					  before_interrupt(hits, site, record->preempt_count) :
					  record->preempt_count);
	out->payload = NULL;
	out->copies = NULL;
	out->preempt_depth = record->preempt_count;
	out->caller = record->value;
	out->sp = record->sp;
	out->task = 0;
	out->renamed = false;
	out->copied = 0;
	out->former_tid = 0;
	out->returned = exo_tag_kind(record->tag) == EXO_KIND_WHOLE;
	out->ret = out->ret_high = out->duration = 0;
	if (out->returned) {
		out->ret = outcome_of(record)[EXO_OUTCOME_RESULT];
		out->ret_high = outcome_of(record)[EXO_OUTCOME_SECOND_RESULT];
	}
	copy_words(out->comm, record->comm, WORDS_IN(out->comm));
	copy_arguments(out->words, record->words, exo_tag_words(record->tag));
}

struct site *hits_decode(const struct hits *hits, unsigned int cpu, const struct exo_record *record,
			 struct call *out)
{
	struct site *site = site_of(hits, record);

	if (!site || exo_tag_words(record->tag) > EXO_MAX_WORDS)
		return NULL;
	decode(hits, site, cpu, record, out);
	if (out->returned)
		out->duration = clock_await_duration(&hits->setup->clock,
						     outcome_of(record)[EXO_OUTCOME_ENTRY_TIME],
						     record->time);
	return site;
}

static inline gva_t stack_of(const struct hits *hits, unsigned int cpu, gva_t sp)
{
	const struct task_layout *layout = &hits->setup->runtime.layout;
	gva_t interrupts = hits->interrupt_stacks[cpu];

	if (sp - interrupts <= layout->interrupt_stack_size)
		return interrupts + 1;
	return align_down(sp - 1, layout->stack_size);
}

static inline void take_call(struct hits *hits, unsigned int cpu, struct hit *hit)
{
	const struct exo_record *record = hit->record;
	struct guest_clock *clock = &hits->setup->clock;
	uint32_t kind = exo_tag_kind(record->tag);

	overhead_charge_record(hits->overhead, hit->site, cpu);
	decode(hits, hit->site, cpu, record, &hit->call);
	hit->call.ts = clock_time(clock, record->time);
	hit->kind = HIT_ENTRY;
	hit->entered = record->time;
	hit->wrapped = kind == EXO_KIND_CALL && !(hit->attachment && hit->attachment->no_return);
	if (kind != EXO_KIND_WHOLE)
		return;
	hit->kind = HIT_WHOLE;
	hit->entered = outcome_of(record)[EXO_OUTCOME_ENTRY_TIME];
	hit->call.duration = clock_duration(clock, hit->entered, record->time);
}

static bool take_payload(struct hits *hits, struct hit *hit)
{
	/* An earlier vmm's site, whose slot we have taken over. */
	if (!hit->site->function.prototype)
		return false;
	if (hit->kind == HIT_ENTRY &&
	    payloads_give(&hits->payloads, hits->setup->table.kernel, &hit->call))
		return true;
	notices_add_damage(&hits->setup->notices, "ring");
	return false;
}

bool hits_next(struct hits *hits, struct hit *out)
{
	for (const struct exo_record *record; (record = rings_next(&hits->rings));) {
		uint32_t kind = exo_tag_kind(record->tag);
		unsigned int cpu = hits->rings.cpu;

		hits->latest_counter = record->time;
		if (kind == EXO_KIND_CLOCK) {
			clock_sample(&hits->setup->clock, record->time, record->value);
			continue;
		}
		if (kind == EXO_KIND_PIECE) {
			payloads_add(&hits->payloads, cpu, (const struct exo_piece *)record);
			continue;
		}
		out->record = record;
		out->site = site_of(hits, record);
		out->attachment = hits->rings.attachment;
		out->stack = stack_of(hits, cpu, record->sp);
		if (kind == EXO_KIND_RETURN || kind == EXO_KIND_WIDE_RETURN ||
		    (kind == EXO_KIND_WHOLE && out->attachment)) {
			out->kind = HIT_RETURN;
			out->call.cpu = cpu;
			out->call.pid = record->pid;
			out->call.sp = record->sp;
			return true;
		}
		if (!out->site)
			continue;
		take_call(hits, cpu, out);
		out->has_copies =
			!site_has_payload(out->site) && !out->attachment &&
			payloads_await(&hits->payloads, cpu) &&
			payloads_give_copies(&hits->payloads, cpu, out->site, &hits->copies);
		if (!site_has_payload(out->site) || take_payload(hits, out))
			return true;
	}
	return false;
}

void hits_complete(struct hits *hits, const struct hit *hit, struct call *call, uint64_t entered)
{
	const struct exo_record *record = hit->record;
	struct guest_clock *clock = &hits->setup->clock;
	uint32_t kind = exo_tag_kind(record->tag);

	call->ts = clock_time(clock, record->time);
	call->cpu = hit->call.cpu;
	call->former_tid = call_former_tid(call, record->tid);
	call->tid = record->tid;
	call->returned = true;
	call->ret = record->value;
	call->ret_high = kind == EXO_KIND_WIDE_RETURN ? record->words[0] : 0;
	if (kind != EXO_KIND_RETURN) {
		call->renamed = memcmp(call->comm, record->comm, sizeof(call->comm)) != 0;
		copy_words(call->comm, record->comm, WORDS_IN(call->comm));
	}
	if (kind == EXO_KIND_WHOLE) {
		call->ret = outcome_of(record)[EXO_OUTCOME_RESULT];
		call->ret_high = outcome_of(record)[EXO_OUTCOME_SECOND_RESULT];
		entered = outcome_of(record)[EXO_OUTCOME_ENTRY_TIME];
	}
	call->duration = clock_duration(clock, entered, record->time);
}
