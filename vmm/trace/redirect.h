/* What --redirect may do. */
#pragma once

#include "vmm/trace/tracer.h"

/* Finds its function. */
int redirect_resolve(struct tracer *tracer, const struct table *table);
int redirect_check(const struct tracer *tracer, const struct table *table,
		   const struct bindings *bindings, const struct site *site);
