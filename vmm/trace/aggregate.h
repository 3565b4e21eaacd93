/* The table behind --count and --hist: one row per key. For one thread. */
#pragma once

#include "vmm/expr/value.h"

#define AGGREGATE_MAX_ROWS 65536
#define AGGREGATE_MAX_KEY_BYTES (16 << 20)

/* Bucket 0 holds negative samples, bucket 1 zero, and bucket n + 2 those from 2^n to 2^(n+1)-1. */
#define AGGREGATE_BUCKETS 66

struct aggregate;

/*
 * Keys are copies that refer to no kernel, so that a table outlives a reboot: an enum is its name
 * as a string, and a VALUE_STACK is its frames' function names, each followed by a NUL. An object
 * is a string such as {val=1000}, and an error keeps its cause without the detail.
 */
struct aggregate_row {
	const struct value *keys; /* NULL in the overflow row */
	uint64_t count;
	__int128 sum;
	const uint64_t *buckets; /* NULL unless the table is a histogram */
};

struct aggregate *aggregate_create(size_t key_count, bool histogram);
void aggregate_destroy(struct aggregate *aggregate);

/*
 * Adds `times` calls. A VALUE_STACK key comes in as an array of struct stack_frame, which
 * `kernel` names. `sample` is a scalar, or NULL for a count. Allocates only for a new row; when it
 * cannot, or past the limits, the calls go to the overflow row.
 */
void aggregate_add(struct aggregate *aggregate, const struct kernel *kernel,
		   const struct value *keys, const struct value *sample, uint64_t times);

/* Calls `each` for every row, the highest count first and the overflow row last. */
int aggregate_each(const struct aggregate *aggregate,
		   void (*each)(void *context, const struct aggregate_row *row), void *context);
