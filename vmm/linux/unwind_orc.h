/*
 * Unwinding by x86's ORC tables. A sorted table of code addresses, each an offset from itself, lies
 * beside a table of rules that say where the caller's stack pointer and frame pointer are.
 */
#pragma once

#include "vmm/linux/unwinder.h"

struct orc;

/* Gives NULL in `out` if the kernel has no ORC tables, or none in a known form. */
int orc_find(const struct kernel *kernel, struct orc **out);
void orc_free(struct orc *orc);

/* Moves to the caller's frame, or to the code that an exception interrupted. */
bool orc_step(struct unwinder *unwinder, struct frame *frame);
