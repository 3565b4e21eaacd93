/* Page walks, for every depth and page size of a CPU. Memory is read through a callback. */
#pragma once

#include "arch/arch.h"

struct entry_reader {
	bool (*read)(void *context, gpa_t address, uint64_t *entry);
	void *context;
};

struct page_tables {
	gpa_t root;
	uint8_t page_shift;
	uint8_t address_bits; /* of a virtual address that the tables translate */
	bool wide; /* arm64: entries hold 52-bit physical addresses */
	bool user; /* a process's, in which Linux may deny all access to a page that is there */
};

struct page_mapping {
	gpa_t address;
	uint64_t size; /* bytes from there to the end of the page, block or hole */
	bool executable; /* by the kernel */
	bool writable;
};

/* One entry, decoded. A table's permissions limit all that lies below it. */
struct page_entry {
	enum {
		PAGE_ENTRY_INVALID,
		PAGE_ENTRY_TABLE,
		PAGE_ENTRY_LEAF,
	} kind;
	gpa_t address;
	uint8_t run_shift; /* if not 0, the leaf is one of several equal ones that span this much */
	bool executable;
	bool writable;
};

#define PAGING_MAX_CANDIDATES 3

struct arch_paging {
	/*
	 * The tables that may hold the kernel's mappings, given a vCPU's registers: its own, and
	 * those that page-table isolation pairs with them. Returns 0 while paging is off.
	 */
	size_t (*candidates)(const struct vcpu_registers *registers,
			     struct page_tables out[PAGING_MAX_CANDIDATES]);
	/*
	 * Where not NULL: the `index`th guess at tables with the kernel's mappings that can be
	 * found without registers. False after the last.
	 */
	bool (*guess)(size_t index, struct page_tables *out);
	/* The reverse of `candidates`: sets those registers that select the tables. */
	void (*activate)(const struct page_tables *tables, struct vcpu_registers *registers);
	/* Each form that Linux's own tables can have. `root` is the offset in its page. */
	const struct page_tables *shapes;
	size_t shape_count;
	/* Linux sets some of these in each entry for a page, and none in one for a table. */
	uint64_t leaf_bits;
	/* `shift` is the log2 of the bytes that the entry spans. */
	struct page_entry (*decode)(const struct page_tables *tables, uint64_t entry,
				    unsigned int shift);
	/*
	 * Linux marks an entry invalid but leaves its page in it for PROT_NONE, for NUMA hinting
	 * and while it splits a huge page. Gives such an entry its valid form, and any other
	 * unchanged.
	 */
	uint64_t (*reveal)(uint64_t entry, bool last_level);
	/* Each half of the address space has a root of its own, and pointers may carry tags. */
	bool split;
	/* Where Linux always puts its image, if the CPU has such a place. */
	gva_t image_window;
	uint64_t image_window_size;
};

extern const struct arch_paging paging_arm64, paging_riscv64, paging_x86_64;

/*
 * Returns false for an address that is not mapped. `out->size` then reaches to the hole's end, and
 * `out->address` is that of its entry if that is all zeros and of the last level, else 0.
 */
bool paging_walk(const struct arch_paging *paging, const struct page_tables *tables,
		 const struct entry_reader *reader, gva_t address, struct page_mapping *out);

/* Takes a tag or a pointer authentication code off an address. */
gva_t paging_strip(const struct arch_paging *paging, const struct page_tables *tables,
		   gva_t address);

static inline bool address_is_kernel(gva_t address)
{
	return address >> 63;
}

/* Bits `high` down to `low` of a value, left in place. */
static inline uint64_t bits_between(uint64_t value, unsigned int high, unsigned int low)
{
	return value & (~0ULL >> (63 - high)) & (~0ULL << low);
}

/* The same, moved down to bit 0. */
static inline uint64_t bits_field(uint64_t value, unsigned int high, unsigned int low)
{
	return bits_between(value, high, low) >> low;
}

static inline int64_t bits_signed(uint64_t value, unsigned int high, unsigned int low)
{
	return (int64_t)(value << (63 - high)) >> (63 - high + low);
}
