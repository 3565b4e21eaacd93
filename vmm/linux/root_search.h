/*
 * Finds kernels' page tables in physical memory, for a dump whose registers lead to none. A
 * kernel's own top table lies in its image, so it is one of the few pages that map themselves next
 * to code.
 */
#pragma once

#include "vmm/linux/space.h"

struct root_found {
	struct page_tables tables;
	gva_t code; /* at or near the start of the image's text */
	gpa_t image; /* where that lies */
	bool hinted;
};

struct root_search {
	struct machine *machine;
	gpa_t hint; /* tried first, unless it is 0 */
	bool has_begun;
	size_t range; /* of the machine's RAM, */
	uint64_t offset; /* and in that */
	uint64_t budget; /* of reads, since tables may form loops */
};

void root_search_start(struct root_search *search, struct machine *machine, gpa_t hint);

/* Meets each such page once, whether its kernel runs or is left over. False after the last. */
bool root_search_next(struct root_search *search, struct root_found *out);
