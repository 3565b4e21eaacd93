/*
 * The guest's ops and their counters, by slot. A slot stays with its site for as long as that
 * exists, even from one vmm to the next, because a task may return through it at any time.
 */
#pragma once

#include "vmm/probe/runtime/runtime.h"

#define SLOT_CALIBRATION 0
#define SLOT_RUN_LENGTH 32 /* it divides a chunk */
#define SLOT_LIMIT (EXO_MAX_CHUNKS * EXO_CHUNK_OPS)

struct slots {
	struct runtime *runtime;
	struct region chunks[EXO_MAX_CHUNKS];
	size_t chunk_count;
};

/* Opens the chunks that the guest has already. `shared` holds their addresses. */
int slots_open(struct slots *slots, struct runtime *runtime, const struct region *shared);
void slots_close(struct slots *slots);

static inline size_t slots_count(const struct slots *slots)
{
	return slots->chunk_count * EXO_CHUNK_OPS;
}

/* In bytes. */
size_t slots_chunk_size(const struct runtime *runtime);

/* Adds a chunk. May wait. */
int slots_grow(struct slots *slots);

gva_t slot_address(const struct slots *slots, size_t slot);

/* Fills in what depends on the slot alone, and writes the ops. */
int slot_write(const struct slots *slots, size_t slot, struct exo_ops *ops);

/* Neighbouring slots, read or written at one go: a system call for each would take seconds. */
struct slot_run {
	size_t first;
	size_t count;
	uint8_t bytes[SLOT_RUN_LENGTH * RUNTIME_MAX_STRIDE];
};

/* As slot_write(), but it may wait in `run` until slots_flush(). Only during a pause. */
int slot_queue(const struct slots *slots, struct slot_run *run, size_t slot, struct exo_ops *ops);
int slots_flush(const struct slots *slots, struct slot_run *run);

/* Reads the ops, and their neighbours into `run`. */
int slot_fetch(const struct slots *slots, struct slot_run *run, size_t slot, struct exo_ops *out);

/* Makes the ops do nothing, and clears their journal. */
int slot_turn_off(const struct slots *slots, size_t slot, gva_t resume_step);

/* Notes in their journal that the kernel no longer has them. */
int slot_clear_probe(const struct slots *slots, size_t slot);

/* One CPU's counters of `count` slots that lie in one chunk. */
int slots_read_counters(const struct slots *slots, size_t first, size_t count, unsigned int cpu,
			struct exo_counters *out);
