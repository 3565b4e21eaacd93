/* Guest RAM as this process sees it, and the one checked way from a guest address to a pointer. */
#pragma once

#include "vmm/machine/machine.h"

#define MEMORY_MAX_RANGES 2

struct guest_memory {
	struct machine_ram ranges[MEMORY_MAX_RANGES]; /* they lie one after the other in `bytes` */
	size_t count;
	uint8_t *bytes;
	size_t size;
	void *reservation;
};

/* Maps the ranges that the caller has filled in. */
int guest_memory_create(struct guest_memory *memory);
void guest_memory_destroy(struct guest_memory *memory);

/* Zeroes all of it. Pointers stay valid. */
int guest_memory_clear(struct guest_memory *memory);

/* NULL, without an error, unless all the bytes lie in one range. */
void *guest_memory_at(const struct guest_memory *memory, gpa_t address, uint64_t size);

/* Copies a part of the boot into RAM, or says that there is too little. */
int guest_memory_load(const struct guest_memory *memory, gpa_t address, const void *bytes,
		      size_t size);
int guest_memory_too_small(const struct guest_memory *memory, uint64_t needed);

static inline uint64_t guest_memory_end(const struct guest_memory *memory)
{
	const struct machine_ram *last = &memory->ranges[memory->count - 1];

	return last->start.value + last->size;
}
