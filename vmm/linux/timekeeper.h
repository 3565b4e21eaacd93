/* The guest's time of day. */
#pragma once

#include "vmm/linux/structs.h"

struct timekeeper {
	gva_t address;
	struct field real_offset, back_seconds, back_nanoseconds;
};

int timekeeper_find(const struct kernel *kernel, struct timekeeper *out);

/*
 * What turns the guest's monotonic clock into its nanoseconds since 1970, as of now. Fails with
 * ERROR_BUSY if the guest is just setting its clock.
 */
int timekeeper_real_offset(const struct kernel *kernel, const struct timekeeper *timekeeper,
			   int64_t *out);
