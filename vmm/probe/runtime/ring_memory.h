/* The memory of the rings: how much, and replacing that of an earlier vmm. */
#pragma once

#include "vmm/probe/runtime/runtime.h"

/* Of each ring, where memory is no object. */
uint64_t ring_memory_usual_size(const struct runtime *runtime);

/*
 * Sets `ring_size`: to `wanted`, or for 0 to what the guest can spare. `to_allocate` is 0 if the
 * rings that are there will do. May wait.
 */
int ring_memory_choose(struct runtime *runtime, uint64_t wanted, uint64_t *to_allocate);

/* Opens `rings`. May wait. */
int ring_memory_get(struct runtime *runtime);

/* Adds to the batch what starts every CPU on its empty ring. Replaced rings become the spare. */
int ring_memory_switch(struct runtime *runtime, struct text *text);
