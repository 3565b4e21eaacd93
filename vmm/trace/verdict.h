/*
 * What one tracer found out about a call while its vCPU waited, packed so that it can be queued and
 * copied. The verdicts on one call follow each other in its hit's attachment.
 */
#pragma once

#include <string.h>

#include "vmm/expr/expr.h"
#include "vmm/probe/rings.h"

struct verdict {
	uint32_t size; /* of it all, a multiple of 8 */
	uint32_t tracer;
	struct expr_result condition;
	bool awaits_retry; /* an entry's: what has failed as absent is read again at the return */
	bool is_retry; /* a return's: it has the entry's condition and values anew */
	uint32_t stack_depth;
	uint32_t stack_at; /* offsets from its start */
	uint32_t copies_at; /* of the call's words, with what was passed by reference; or 0 */
	uint32_t notes_at;
	uint32_t notes_size;
	uint32_t value_count;
	struct value values[]; /* their `bytes` are offsets too */
};

static inline const void *verdict_part(const struct verdict *verdict, size_t offset)
{
	return (const char *)verdict + offset;
}

/* `verdicts` may be NULL. */
static inline const struct verdict *verdict_find(const struct attachment *verdicts,
						 unsigned int tracer)
{
	for (size_t at = 0; verdicts && at < verdicts->size;) {
		const struct verdict *verdict = (const struct verdict *)(verdicts->bytes + at);

		if (verdict->tracer == tracer)
			return verdict;
		at += verdict->size;
	}
	return NULL;
}

/* Gives a call the arguments, or a return the result, that were passed by reference. */
static inline void verdicts_give_copies(const struct attachment *verdicts, struct call *call)
{
	const struct parameter *result = &call->function->prototype->result;
	size_t first = call->returned ? result->copy : 0;
	size_t size = call->returned ? result->size : sizeof(call->words);

	for (size_t at = 0; at < verdicts->size;) {
		const struct verdict *verdict = (const struct verdict *)(verdicts->bytes + at);

		if (verdict->copies_at) {
			const uint64_t *words = verdict_part(verdict, verdict->copies_at);

			memcpy(call->words + first, words + first, size);
			call->copied |= call->returned ? CALL_COPIED_RESULT : CALL_COPIED_ARGUMENTS;
		}
		at += verdict->size;
	}
}

/* NULL for NULL, and when memory runs out. */
static inline struct verdict *verdict_copy(const struct verdict *verdict)
{
	struct verdict *copy = verdict ? malloc(verdict->size) : NULL;

	return copy ? memcpy(copy, verdict, verdict->size) : NULL;
}

/* False for a value that was not read at that moment. */
static inline bool verdict_value(const struct verdict *verdict, size_t index, struct value *out)
{
	if (!verdict || index >= verdict->value_count)
		return false;
	*out = verdict->values[index];
	if (out->kind == VALUE_ERROR && !out->bytes)
		return false;
	if (out->bytes)
		out->bytes = verdict_part(verdict, (uintptr_t)out->bytes);
	return true;
}
