/* What a site's tracers do while the calling vCPU waits, or later with the copies it has made. */
#pragma once

#include "vmm/probe/hypercalls.h"
#include "vmm/trace/bindings.h"

/* As a hypercall_server's `answer`. The attachment gets a verdict of each tracer that has one. */
uint64_t *answer_hypercall(const struct kernel *kernel, const struct bindings *bindings,
			   struct hypercall *hypercall);

/* For the main thread: puts in `out` the verdicts that a hypercall at this entry would have got. */
void answer_from_copies(const struct kernel *kernel, const struct binding_list *list,
			const struct call *entry, struct copies *copies,
			struct expr_scratch scratch, struct buffer *out);
