/* The memory that the guest has copied at one call's entry: see EXO_ACTION_COPY. */
#pragma once

#include "proto/abi.h"
#include "proto/address.h"
#include "vmm/base/util.h"

struct copies {
	gva_t task;
	const uint64_t *words; /* the guest's, unchecked */
	size_t count;
	bool are_outdated; /* the site has other steps by now */
	bool have_missed; /* something was asked of them that they say nothing about */
};

/* As kernel_read() and kernel_read_string(). */
int copies_read(struct copies *copies, gva_t address, void *to, size_t size);
int copies_read_string(struct copies *copies, gva_t address, char *to, size_t size);

/* The return addresses, from the caller's on. */
const gva_t *copies_stack(struct copies *copies, size_t *count);
