/* What a site's tracers do on a doorbell thread, while the calling vCPU waits. */
#pragma once

#include "vmm/probe/hypercalls.h"
#include "vmm/trace/bindings.h"

/* As a hypercall_server's `answer`. The attachment gets a verdict of each tracer that has one. */
uint64_t *answer_hypercall(const struct kernel *kernel, const struct bindings *bindings,
			   struct hypercall *hypercall);
