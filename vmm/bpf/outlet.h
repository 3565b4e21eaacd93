/*
 * Memory that a tool maps and reads records from: a perf buffer or a ring buffer. The tool can
 * write all of it, so nothing that is read back from there is trusted.
 */
#pragma once

#include "vmm/base/util.h"

struct outlet;

/* A perf buffer, with one reference. It drops records until it has been sized. NULL on failure. */
struct outlet *outlet_create_perf(void);
struct outlet *outlet_hold(struct outlet *outlet);
void outlet_release(struct outlet *outlet);

/* For the tool's mapping of `length` bytes. 0 or a negative errno. */
int outlet_size_perf(struct outlet *outlet, uint64_t length);

/* Its memfd, which stays the outlet's. */
int outlet_memory(const struct outlet *outlet);

/* Has the tool yet to read some record? */
bool outlet_has_records(const struct outlet *outlet);

/*
 * With a `bell`, one byte is written to that descriptor at the next record, and the bell is then
 * forgotten. -1 forgets it now. Returns whether the one before was still waiting.
 */
bool outlet_set_bell(struct outlet *outlet, int bell);

/* Records that did not fit, since it was made. */
uint64_t outlet_lost(const struct outlet *outlet);
