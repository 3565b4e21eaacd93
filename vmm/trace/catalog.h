/* Lists of the functions that can be traced, and of the sites that are. */
#pragma once

#include "vmm/probe/setup.h"
#include "vmm/trace/bindings.h"
#include "vmm/trace/engine.h"

/* As engine_each_function(). Hold the target's lock. */
int catalog_functions(struct table *table, const struct spec_list *patterns,
		      const struct function_sink *sink, const char **unmatched);

/* As engine_each_callsite(). */
void catalog_callsites(const struct setup *setup, const struct bindings *bindings,
		       void (*each)(void *context, const struct callsite_info *site),
		       void *context);
