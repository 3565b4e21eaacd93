#include "vmm/probe/payloads.h"

#include "vmm/linux/unwind.h"
#include "vmm/probe/runtime/runtime.h"

void payloads_add(struct payloads *payloads, unsigned int cpu, const struct exo_piece *piece)
{
	if (vector_reserve(&payloads->by_cpu, cpu + 1))
		return;

	struct buffer *pieces = &payloads->by_cpu.items[cpu];

	/* Those of an entry that was lost stay behind. Until the entry, the slot stands as size. */
	if (!piece->offset) {
		pieces->size = 0;
		buffer_append(pieces, &(struct payload){ exo_tag_site(piece->tag) },
			      sizeof(struct payload));
	}
	if (pieces->size == sizeof(struct payload) + piece->offset &&
	    piece->offset < EXO_MAX_PAYLOAD)
		buffer_append(pieces, piece->words, sizeof(uint64_t) * exo_tag_words(piece->tag));
}

static bool fits_format(const struct call *call, uint64_t size)
{
	return size <= EXO_MAX_PAYLOAD && size >= call->function->prototype->event->size;
}

/* The interrupted code stands for the caller, whose address lies behind its last byte. */
static void place_sample(struct call *call)
{
	/* A watchpoint has its instruction behind it already. */
	if (function_is_trap(call->function))
		call->caller =
			call->words[EXO_SAMPLE_PC] + (call->function->source != SOURCE_WATCH);
	else if (!call->words[EXO_SAMPLE_IN_KERNEL])
		call->caller = ADDRESS_OF_USER;
	else if (!call->tid && call->context == CONTEXT_TASK)
		call->caller = ADDRESS_OF_IDLE;
	else
		call->caller = call->words[EXO_SAMPLE_PC] + 1;
}

static bool give_stack(struct buffer *room, const struct kernel *kernel, struct call *call,
		       const gva_t *addresses, size_t count)
{
	struct payload *payload = (struct payload *)buffer_room(
		room, sizeof(*payload) + UNWIND_MAX_FRAMES * sizeof(struct stack_frame));

	if (!payload)
		return false;

	struct stack_frame *frames = (struct stack_frame *)payload->bytes;

	place_sample(call);
	if (call->caller == ADDRESS_OF_USER || call->caller == ADDRESS_OF_IDLE) {
		frames[0] = (struct stack_frame){ .address = call->caller, .is_return = true };
		count = 1;
	} else {
		count = unwind_sampled(kernel, call->words[EXO_SAMPLE_PC],
				       call->words[EXO_SAMPLE_LINK], addresses, count, frames);
		frames[0].is_return |= call->function->source == SOURCE_WATCH;
	}
	payload->size = count * sizeof(*frames);
	call->payload = payload;
	return true;
}

bool payloads_give(struct payloads *payloads, const struct kernel *kernel, struct call *call)
{
	bool is_event = call->function->source == SOURCE_EVENT;
	uint64_t size = call->words[is_event ? EXO_EVENT_SIZE : EXO_SAMPLE_SIZE];

	if (vector_reserve(&payloads->by_cpu, call->cpu + 1))
		return false;

	struct buffer *pieces = &payloads->by_cpu.items[call->cpu];
	struct payload *payload = (struct payload *)pieces->data;
	bool is_whole =
		size <= EXO_MAX_PAYLOAD &&
		(!size || pieces->size == sizeof(*payload) + align_up(size, sizeof(uint64_t)));

	pieces->size = 0;
	if (!is_whole || (is_event && (!size || !fits_format(call, size))))
		return false;
	if (!is_event)
		return give_stack(&payloads->stack, kernel, call,
				  size ? (const gva_t *)payload->bytes : NULL,
				  size / sizeof(gva_t));
	payload->size = size;
	call->payload = payload;
	return true;
}

bool payloads_give_copies(struct payloads *payloads, unsigned int cpu, const struct site *site,
			  struct copies *out)
{
	struct buffer *pieces = &payloads->by_cpu.items[cpu];
	const struct payload *payload = (const struct payload *)pieces->data;
	const uint64_t *words = (const uint64_t *)payload->bytes;
	size_t count = (pieces->size - sizeof(*payload)) / sizeof(*words);

	pieces->size = 0;
	if (payload->size != site->slot || count < EXO_COPIES_FIRST)
		return false;
	*out = (struct copies){ .task = words[EXO_COPIES_TASK],
				.words = words + EXO_COPIES_FIRST,
				.count = count - EXO_COPIES_FIRST,
				.are_outdated = words[EXO_COPIES_STEP] != site->copy_step };
	return true;
}

static int read_record(const struct runtime *runtime, const struct call *call, void *to,
		       size_t size)
{
	if (size > EXO_NEAR_PAYLOAD)
		return kernel_read(runtime->kernel, call->words[EXO_EVENT_ADDRESS], to, size);
	return region_read(&runtime->cpu_blocks,
			   cpu_block(call->cpu) + offsetof(struct exo_cpu, payload), to, size);
}

bool payload_read(const struct runtime *runtime, struct buffer *room, struct call *call)
{
	uint64_t size = call->words[EXO_EVENT_SIZE];

	if (function_has_stack(call->function)) {
		place_sample(call);
		return true;
	}

	struct payload *payload =
		fits_format(call, size) ?
			(struct payload *)buffer_room(room, sizeof(*payload) + size) :
			NULL;

	if (!payload || read_record(runtime, call, payload->bytes, size))
		return false;
	payload->size = size;
	call->payload = payload;
	return true;
}

void payloads_free(struct payloads *payloads)
{
	for (size_t i = 0; i < payloads->by_cpu.capacity; i++)
		buffer_free(&payloads->by_cpu.items[i]);
	free(payloads->by_cpu.items);
	buffer_free(&payloads->stack);
	*payloads = (struct payloads){ 0 };
}
