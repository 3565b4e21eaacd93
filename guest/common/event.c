/*
 * Trace events with their fields. Our probe on the tracepoint calls the one that perf would have
 * there, with a stand-in for the event. That fills in a record and hands it to
 * perf_trace_run_bpf_submit(), where a hook of ours takes a copy. The stand-in has no listener, so
 * the kernel then drops the record. Where that function has no callsite, we fetch the record from
 * perf's buffer afterwards.
 */
#include "guest/common/runtime.h"

struct formatting {
	struct exo_live *live;
	const struct exo_step *recorder; /* NULL once it has run */
	uint64_t began;
	uint64_t stand_in[EXO_MAX_EVENT_CALL / 8];
};

/* An event that has BPF programs is filled in on every CPU, with or without a listener there. */
static void make_stand_in(uint64_t *stand_in, const uint64_t *call)
{
	struct exo_shared *all = shared();

	for (uint32_t i = 0; i < all->probe_kit.call_size / 8; i++)
		stand_in[i] = call[i];
	stand_in[all->probe_kit.call_listeners / 8] = all->holdings.no_listeners;
	stand_in[all->probe_kit.call_programs / 8] = (uint64_t)all->holdings.no_programs;
}

static void record_event(struct formatting *formatting, uint64_t record, uint32_t size)
{
	const struct payload payload = { size <= EXO_MAX_PAYLOAD ? (const uint64_t *)record : NULL,
					 size, formatting->began };

	formatting->live->words[EXO_EVENT_ADDRESS] = record;
	formatting->live->words[EXO_EVENT_SIZE] = size;
	record_with_payload(formatting->live, formatting->recorder, &payload);
	formatting->recorder = NULL;
}

static uint32_t size_of(const struct exo_ops *ops, uint64_t record)
{
	const uint16_t *location = (const uint16_t *)(record + ops->last_location);
	uint32_t end = ops->last_location ? ops->location_base + location[0] + location[1] : 0;

	return end > ops->fixed_size ? end : ops->fixed_size;
}

/*
 * Taking the buffer clears its first word, and the kernel puts the registers' address there for BPF
 * programs. The end of an interrupt counts as the context beneath it, and would use the same
 * buffer.
 */
static void format_and_fetch(struct formatting *formatting, const uint64_t *words,
			     const struct exo_ops *ops)
{
	const struct exo_probe_kit *kit = &shared()->probe_kit;
	uint64_t mask = cpu_mask_interrupts(), registers;
	int context;
	uint64_t record = exo_call(sizeof(uint64_t), (uint64_t)&registers, (uint64_t)&context, 0,
				   kit->take_buffer);

	if (record) {
		exo_call(context, 0, 0, 0, kit->leave_buffer);
		exo_call_long(words, ops->formatter);
	}
	if (record && word_at(record) == registers)
		record_event(formatting, record, size_of(ops, record));
	cpu_unmask_interrupts(mask);
}

const struct exo_step *event_format(struct exo_live *live, const struct exo_step *step)
{
	const struct exo_step *recorder = (const struct exo_step *)step->next;
	const struct exo_ops *ops = (const struct exo_ops *)live->ops;
	uint64_t words[LONG_CALL_WORDS];
	struct formatting formatting;

	formatting.live = live;
	formatting.recorder = recorder;
	formatting.began = cpu_counter();
	make_stand_in(formatting.stand_in, (const uint64_t *)ops->event_call);
	words[0] = (uint64_t)formatting.stand_in;
#pragma unroll
	for (uint32_t i = 1; i < CPU_ARGUMENT_REGISTERS; i++)
		words[i] = live->words[i];
	/* No more than there are: the caller's frame may be the topmost of an interrupt's stack. */
	for (uint32_t i = CPU_ARGUMENT_REGISTERS; i < ops->probe_words; i++)
		words[i] = ((const uint64_t *)live->sp)[i - CPU_ARGUMENT_REGISTERS];
	if (shared()->probe_kit.take_buffer)
		format_and_fetch(&formatting, words, ops);
	else
		exo_call_long(words, ops->formatter);
	/* perf makes no record inside another, and our hook may have stepped aside for ftrace. */
	if (formatting.recorder)
		record_event(&formatting, 0, 0);
	return (const struct exo_step *)recorder->next;
}

/* The arguments are the record, its size, perf's context and the event. */
const struct exo_step *event_formatted(const struct exo_live *live, const struct exo_step *step)
{
	struct exo_shared *all = shared();
	uint64_t call = live->words[3];

	if (word_at(call + all->probe_kit.call_programs) == (uint64_t)all->holdings.no_programs)
		record_event((struct formatting *)(call - offsetof(struct formatting, stand_in)),
			     live->words[0], live->words[1]);
	return (const struct exo_step *)step->next;
}
