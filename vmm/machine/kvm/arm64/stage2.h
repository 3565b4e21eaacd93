/*
 * KVM's own page tables for a guest, which arm64 calls stage 2. KVM cleans the data cache and
 * invalidates the instruction cache for each page that it enters there, so dropping a page from
 * them gets that done for RAM that we cannot map.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Makes KVM forget the pages at these addresses of the process whose /proc/PID/pagemap is open.
 * The process keeps them, and its guest gets them back at the next access. Sets only errno.
 */
int stage2_drop(int page_map, uint64_t address, size_t size);

struct stage2_facts {
	uint64_t cache_type; /* CTR_EL0, as a guest reads it */
	bool drops; /* stage2_drop() has been seen to work */
};

/* Runs a scratch VM for a moment. */
int stage2_probe(struct stage2_facts *out);
