/* Unwinding along the chain of frame records, and from there into the frames of exceptions. */
#pragma once

#include "vmm/linux/unwinder.h"

/* Moves to the caller's frame, or to the code that an exception interrupted. */
bool chain_step(struct unwinder *unwinder, struct frame *frame);
