/* What the user should hear of. It waits here, so that nothing is formatted during a pause. */
#pragma once

#include "vmm/base/util.h"

struct notice {
	const char *kind;
	char *message;
};

struct notices {
	VECTOR(struct notice) waiting;
	uint64_t damages; /* times that the guest was seen to overwrite us */
	const char *damaged; /* what it was, the first time */
};

void notices_add(struct notices *notices, const char *kind, const char *format, ...)
	PRINTF_LIKE(3, 4);

void notices_add_damage(struct notices *notices, const char *what);
void notices_clear(struct notices *notices);
