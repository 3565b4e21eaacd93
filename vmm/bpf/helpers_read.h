/* The helpers that copy from the guest. As in the guest, a page that is not mapped is a fault. */
#pragma once

#include "vmm/bpf/firing.h"

/* For execution_spend(): a stack or a path takes many reads. */
#define STEPS_OF_WALK 1024

enum address_space {
	SPACE_OF_KERNEL = 1,
	SPACE_OF_USER = 2,
	SPACE_OF_EITHER = 3,
};

static inline struct firing *firing_of(const struct execution *execution)
{
	return execution_surroundings(execution)->host;
}

bool firing_read(struct firing *firing, enum address_space space, uint64_t address, void *to,
		 size_t size);

/*
 * From the guest or from the program's own memory. Returns the length with the NUL, or -EFAULT.
 * `size` is above 0.
 */
int64_t execution_string(struct execution *execution, enum address_space space, uint64_t address,
			 char *to, size_t size);

/* NULL for any other. */
helper_function *helper_of_reading(uint32_t number);
