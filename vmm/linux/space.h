/* A kernel's address space: its page tables, and where its image lies. It knows no symbol. */
#pragma once

#include "arch/paging.h"
#include "vmm/base/numbers.h"
#include "vmm/machine/machine.h"

#define IMAGE_MAX_SIZE (512 * MIB)

struct range {
	gva_t start;
	uint64_t size;
};

static inline bool range_has(struct range range, gva_t address)
{
	return address - range.start < range.size;
}

enum space_state {
	SPACE_EARLY, /* `tables` are a vCPU's, which the kernel may drop or reuse at any moment */
	SPACE_SETTLED, /* `tables` are the kernel's own, which last as long as it does */
};

struct space {
	struct machine *machine;
	enum space_state state;
	struct page_tables tables;
	/* The kernel's own top table; or, if that is 0, the variable that points to it. */
	gva_t own_root;
	gva_t own_root_pointer;

	/* The image is contiguous in physical memory too, `image_offset` below its addresses. */
	uint64_t image_offset;
	struct range image;
	struct range text;
	struct range init_text;
};

static inline uint64_t space_page_size(const struct space *space)
{
	return 1ULL << space->tables.page_shift;
}

#define WALKS_ENTRIES 32

/* Page table entries that one thread has read. */
struct walks {
	struct walks *outer;
	unsigned int count;
	struct {
		gpa_t at;
		uint64_t value;
	} entries[WALKS_ENTRIES];
};

/*
 * Until `walks` leaves its scope, this thread reads each entry only once. That is for the moment
 * that a vCPU waits, and for memory that stays mapped: with private RAM each entry costs system
 * calls, and most walks share theirs.
 */
void walks_remember(struct walks *walks);
void walks_forget(struct walks *walks);
#define AUTO_WALKS __attribute__((cleanup(walks_forget))) struct walks

/* Sets no error. */
bool space_walk(const struct space *space, gva_t address, struct page_mapping *out);

/* The kernel's own tables, as its variables name them now. */
int space_own_tables(const struct space *space, struct page_tables *out);

bool tables_walk(struct machine *machine, const struct page_tables *tables, gva_t address,
		 struct page_mapping *out);
/* Do these tables map `address` to where the image has it? */
bool tables_map_image(const struct space *space, const struct page_tables *tables, gva_t address);

/* Reads the image where it was loaded, whatever the page tables say. */
int image_read(const struct space *space, gva_t address, void *to, size_t size);
/* The first address in `range` of the image with these bytes, or 0. */
gva_t image_search(const struct space *space, struct range range, const void *bytes, size_t size);
