/* Typed values and the rows of aggregates, as several formats need them. */
#pragma once

#include "vmm/output/record.h"

#define ELLIPSIS "\xe2\x80\xa6"

void value_emit_json(struct buffer *out, const struct value *value);

/* With a kernel, a pointer to a symbol is shown as its name. */
void value_emit_text(struct buffer *out, const struct kernel *kernel, const struct value *value);

/* Is it a pointer of which text can say no more than its address? */
bool value_is_bare_address(const struct kernel *kernel, const struct value *value);

/* "name=value". Flags, masks and addresses are in hex. */
void value_emit_named(struct buffer *out, const struct kernel *kernel, const char *name,
		      const struct value *value);

/* As text, but a string has no quotes and a number is decimal: for labels and table cells. */
void value_emit_key(struct buffer *out, enum escape escape, const struct value *value);

/* Steps through a VALUE_STACK's names, innermost first. Start with *offset = 0. */
bool value_next_frame(const struct value *stack, size_t *offset, const char **name, size_t *length);

static inline bool row_is_overflow(const struct tracer_info *tracer,
				   const struct aggregate_row *row)
{
	return !row->keys && tracer->keys.count;
}

/* The least and the greatest sample of a histogram's bucket. */
__int128 bucket_min(size_t bucket);
__int128 bucket_max(size_t bucket);

/* Are the tracer's samples nanoseconds? */
bool tracer_measures_time(const struct tracer_info *tracer);
