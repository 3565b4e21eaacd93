/* Matches a tracer against the sites, and types its expressions for each function. */
#pragma once

#include "vmm/probe/notices.h"
#include "vmm/trace/tracer.h"

enum bind_scope {
	BIND_NEW_TRACER, /* what matches or fits nothing is an error */
	BIND_NEW_KERNEL,
	BIND_FRESH_SITES, /* only those that have just appeared, which the other two leave out */
};

/* Fills `pending`, which must enter or leave before another tracer is bound. Hold the lock. */
int tracer_bind(struct tracer *tracer, enum bind_scope scope, struct table *table,
		struct bindings *bindings, struct notices *notices);
