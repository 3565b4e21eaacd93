/*
 * The guest's hash table from the address behind a site to its ops. A kernel with ops literals has
 * none, and then these do nothing. Sites come in the order of the table, so it is changed a part at
 * a time, which saves three system calls for each. The guest must not be using the entries that
 * change.
 */
#pragma once

#include "proto/abi.h"
#include "vmm/probe/runtime/region.h"

#define LOOKUP_PART_ENTRIES 256

struct lookup_entry {
	gva_t resume;
	gva_t ops;
};

/* Start with { .table = ... }, and end with lookup_flush(). */
struct lookup {
	const struct region *table;
	size_t first;
	bool loaded;
	bool changed;
	struct lookup_entry part[LOOKUP_PART_ENTRIES];
};

/* The sizes of a table, less EXO_TABLE_OVERFLOW, are the powers of two between these. */
#define LOOKUP_SMALLEST (64 << 10)
#define LOOKUP_LARGEST (4 << 20)

static inline uint64_t lookup_mask(const struct region *table)
{
	return table->size - EXO_TABLE_OVERFLOW - sizeof(struct lookup_entry);
}

int lookup_enter(struct lookup *lookup, gva_t resume, gva_t ops);

/* Leaves an entry alone that leads to other ops. */
void lookup_remove(struct lookup *lookup, gva_t resume, gva_t ops);
int lookup_flush(struct lookup *lookup);

/* Enters all that `from` holds in `to`, which is new. */
int lookup_copy(const struct region *from, const struct region *to);
