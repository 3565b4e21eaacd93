/* The numbers that a seed gives, and the two things that are made of them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define ONE_OF(...) ((const int64_t[]){ __VA_ARGS__ }[below(COUNT(((int64_t[]){ __VA_ARGS__ })))])

extern unsigned int level, cpus;

/*
 * The two sides are built by different compilers, so no expression here draws twice where C leaves
 * the order open.
 */
uint64_t draw(void);
unsigned int below(unsigned int limit);
uint64_t draw_number(void);
uint64_t digest(uint64_t sum, const void *bytes, size_t size);

void try_map(uint64_t seed);
void try_program(uint64_t seed);
