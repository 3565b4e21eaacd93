/*
 * Memory from the guest's allocator. One vmm takes at most half of what the guest has available,
 * and asks in a way that fails in silence rather than wake the OOM killer. All of these use the
 * service, so they may wait.
 *
 * `keep_at` is a word of the guest's that names the memory, so that none leaks if we die. Where it
 * names some already, that is taken as it is.
 */
#pragma once

#include "vmm/probe/runtime/runtime.h"

/* Refuses a kernel that lacks what these need, and sets `gfp_flags`. Writes nothing. */
int memory_check_kernel(struct runtime *runtime);

/* In bytes, what spare_pages() leaves of the guest's MemAvailable. */
int memory_available(struct runtime *runtime, uint64_t *out);

/* Fails, and says what there is, unless `size` more bytes may be taken. */
int memory_check_room(struct runtime *runtime, uint64_t size);

/* Zeroed data. Does nothing if `out` is open. */
int memory_get(struct runtime *runtime, gva_t keep_at, size_t size, struct region *out);

/* Read-only and executable. `near` asks for the modules' area, which is in reach of the text. */
int memory_get_code(struct runtime *runtime, gva_t keep_at, size_t size, bool near, gva_t *out);

/* Frees what `keep_at` names, if anything. */
int memory_put(struct runtime *runtime, gva_t keep_at);

/* 0 for none. */
gva_t memory_kept_at(const struct runtime *runtime, gva_t keep_at);

static inline gva_t memory_home(const struct runtime *runtime, enum exo_memory which)
{
	return runtime->anchor.address + offsetof(struct exo_anchor, memory[which]);
}
