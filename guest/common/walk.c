/*
 * The stack trace of a call in a task. It reads nothing but that task's stack and the kernel's
 * unwinding tables, and leaves exceptions and other stacks to the host.
 */
#include "guest/common/runtime.h"

bool step_by_record(struct frame *frame, uint64_t top)
{
	const struct exo_reader_kit *kit = &exo_runtime.readers;
	uint64_t record = frame->fp + CPU_FP_TO_SP - 16;

	/* The upper half of a return address may be its signature. */
	if ((uint32_t)(frame->pc - kit->entry_code.start) < kit->entry_code.size || record % 8 ||
	    record < frame->sp || record > top - kit->saved_size - 16)
		return false;
	*frame = (struct frame){ word_at(record + 8), record + 16, word_at(record) };
	return true;
}

uint32_t walk_stack(struct frame frame, uint64_t *addresses, uint32_t most)
{
	uint64_t size = 2 * exo_runtime.stack_span;
	uint64_t top = word_at(cpu_task() + field(EXO_FIELD_STACK)) + size;

	if (top - frame.sp > size)
		return 0;
	for (uint32_t count = 0; count < most;) {
		addresses[count++] = frame.pc;
		/* Some kernels keep two words free above the saved registers. */
		if (!CPU_STEP(&frame, top))
			return top - CPU_FRAME_END(&frame) <= exo_runtime.readers.saved_size + 16 ?
				       count :
				       0;
	}
	return 0;
}
