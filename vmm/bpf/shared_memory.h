/* Memory that a tool maps too. Its size is sealed, so the tool cannot make our accesses fault. */
#pragma once

#include "vmm/base/util.h"

/* Zeros stand for none. */
struct shared_memory {
	bool exists;
	int descriptor;
	uint8_t *bytes; /* NULL until it is mapped */
	size_t mapped;
};

/* These give 0, or a negative errno with the error set. A page costs nothing until it is used. */
int shared_memory_create(struct shared_memory *memory, const char *name, size_t size);
int shared_memory_map(struct shared_memory *memory, size_t size);

/* From now on nobody gets a new way to write it. */
int shared_memory_freeze(struct shared_memory *memory);

void shared_memory_free(struct shared_memory *memory);
