/* What the text format says of a call, behind its columns. */
#pragma once

#include "vmm/output/record.h"

struct call_line {
	const struct event *event;
	const struct place *caller; /* NULL for none */
	const struct place *failed_at; /* the caller of a call that has failed in a tree, or NULL */
	size_t start; /* where its columns begin in the buffer */
	bool color;
	bool has_arguments;
};

/*
 * Appends it, without a newline. For a tracer that asks for something particular, it leaves out
 * what was not asked for until the line fits TEXT_WIDTH. A plain list of calls is always whole.
 */
void text_call(struct buffer *out, const struct call_line *line);
