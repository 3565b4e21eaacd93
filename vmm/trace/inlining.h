/* Tells of traced functions that are inlined too, since no tracer sees those calls. */
#pragma once

#include "vmm/probe/notices.h"
#include "vmm/trace/tracer.h"

/* For the tracer's pending bindings. Says nothing without debuginfo. */
void inlining_tell(const struct tracer *tracer, const struct kernel *kernel,
		   struct notices *notices);
