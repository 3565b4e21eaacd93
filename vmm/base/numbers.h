/* Sizes, and numbers in bytes. */
#pragma once

#include <string.h>

#include "vmm/base/util.h"

#define MIB (1ULL << 20)

/* A number of up to 8 bytes, at any alignment. All three CPUs are little-endian. */
static inline uint64_t number_at(const void *bytes, size_t size)
{
	uint64_t value = 0;

	memcpy(&value, bytes, MIN(size, sizeof(value)));
	return value;
}

/* For qsort(). */
static inline int order_of(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}
