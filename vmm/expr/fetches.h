/* The reads of a program that the guest can do: those at a constant distance from a pointer. */
#pragma once

#include "vmm/expr/program.h"

/* Makes the source of `check` the `size` bytes that lie `offset` past an address. */
bool fetches_for_check(const struct expr_program *program, const struct node *address,
		       uint64_t offset, size_t size, struct check *check);

/* Makes such a check a CHECK_TASK if it can be. Returns how far into its word the bytes then lie.
 */
size_t fetches_within_task(struct check *check);
