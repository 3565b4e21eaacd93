/*
 * Finds kernels' page tables in physical memory, for a dump whose registers lead to none. A
 * kernel's own top table lies in its image, so it is the one page that maps itself next to code.
 */
#pragma once

#include "vmm/linux/space.h"

#define ROOT_SEARCH_MOST_KERNELS 16

struct root_found {
	struct page_tables tables;
	gva_t code; /* at or near the start of the image's text */
	bool hinted;
};

struct root_search {
	struct machine *machine;
	gpa_t hint; /* tried first; 0 once it has been */
	size_t range; /* of the machine's RAM, */
	uint64_t offset; /* and in that */
	uint64_t budget; /* of reads, since tables may form loops */
	gpa_t images[ROOT_SEARCH_MOST_KERNELS];
	size_t count;
};

void root_search_start(struct root_search *search, struct machine *machine, gpa_t hint);

/* Meets each kernel once, whether it runs or is left over. False after the last. */
bool root_search_next(struct root_search *search, struct root_found *out);
