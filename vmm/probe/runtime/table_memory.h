/*
 * The memory of the hash table of sites. It starts small and grows with them. One that is replaced
 * is never freed, since a task may be preempted in the middle of a search. In a kernel with ops
 * literals these do nothing. Those that allocate may wait.
 */
#pragma once

#include "vmm/probe/runtime/runtime.h"

/* Opens `table`: the one in use, or else a new one. */
int table_memory_get(struct runtime *runtime);

/* Adds to the batch what makes the stubs use `table`. */
int table_memory_publish(const struct runtime *runtime, const struct region *table,
			 struct text *text);

/* The bytes that table_memory_grow() needs at least for so many sites. */
uint64_t table_memory_needed(const struct runtime *runtime, size_t sites);
int table_memory_grow(struct runtime *runtime, size_t sites);
