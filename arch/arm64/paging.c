/* VMSAv8-64 stage 1: 4, 16 and 64 KiB granules, with the 52-bit forms of LPA and LPA2. */
#include "arch/paging.h"

#define SCTLR_MMU (1ULL << 0)
#define TCR_DS (1ULL << 59)
#define TCR_IPS_52_BITS 6

#define ENTRY_VALID (1ULL << 0)
#define ENTRY_TABLE_OR_PAGE (1ULL << 1)
#define ENTRY_READ_ONLY (1ULL << 7)
#define ENTRY_NOT_GLOBAL (1ULL << 11)
#define ENTRY_DIRTY_MANAGED (1ULL << 51)
#define ENTRY_PXN (1ULL << 53)
#define ENTRY_UXN (1ULL << 54)
#define TABLE_PXN (1ULL << 59)
#define TABLE_READ_ONLY (1ULL << 62)

static size_t candidates(const struct vcpu_registers *registers,
			 struct page_tables out[PAGING_MAX_CANDIDATES])
{
	static const uint8_t granule_shifts[] = { 0, 14, 12, 16 };
	uint64_t control = registers->page_control;
	struct page_tables tables = {
		.root = GPA(bits_between(registers->page_root, 47, 1)),
		.page_shift = granule_shifts[bits_field(control, 31, 30)],
		.address_bits = 64 - bits_field(control, 21, 16),
	};

	if (!(registers->system_control & SCTLR_MMU) || !tables.page_shift ||
	    tables.address_bits < 25 || tables.address_bits > 52)
		return 0;
	tables.wide = tables.page_shift == 16 ? bits_field(control, 34, 32) == TCR_IPS_52_BITS :
						(control & TCR_DS) != 0;
	if (tables.wide)
		tables.root = GPA(bits_between(registers->page_root, 47, 6) |
				  bits_field(registers->page_root, 5, 2) << 48);
	/* Linux links the trampoline's root, an empty one and its own into consecutive pages. */
	for (size_t i = 0; i < PAGING_MAX_CANDIDATES; i++) {
		out[i] = tables;
		out[i].root = gpa_add(tables.root, i << tables.page_shift);
	}
	return PAGING_MAX_CANDIDATES;
}

static void activate(const struct page_tables *tables, struct vcpu_registers *registers)
{
	static const uint64_t granules[] = { [12] = 2, [14] = 1, [16] = 3 };
	uint64_t root = tables->root.value;

	registers->system_control = SCTLR_MMU;
	registers->page_root = bits_between(root, 47, 0) | bits_field(root, 51, 48) << 2;
	registers->page_control =
		granules[tables->page_shift] << 30 | (64ULL - tables->address_bits) << 16;
	if (tables->wide)
		registers->page_control |=
			tables->page_shift == 16 ? (uint64_t)TCR_IPS_52_BITS << 32 : TCR_DS;
}

/* With 64 KiB pages, the upper bits of a wide address go where other entries have zeros. */
static const struct page_tables shapes[] = {
	{ .page_shift = 12, .address_bits = 48 },
	{ .page_shift = 12, .address_bits = 39 },
	{ .page_shift = 12, .address_bits = 52, .wide = true },
	{ .page_shift = 14, .address_bits = 47 },
	{ .page_shift = 14, .address_bits = 48 },
	{ .page_shift = 14, .address_bits = 36 },
	{ .page_shift = 14, .address_bits = 52, .wide = true },
	{ .page_shift = 16, .address_bits = 48, .wide = true },
	{ .page_shift = 16, .address_bits = 42, .wide = true },
	/* A kernel for 52 bits on a CPU that has 48 uses the last 64 of its root's 1024 entries. */
	{ .page_shift = 16, .address_bits = 48, .wide = true, .root = { 8ULL * (1024 - 64) } },
	{ .page_shift = 16, .address_bits = 52, .wide = true },
};

static gpa_t output_address(const struct page_tables *tables, uint64_t entry)
{
	if (!tables->wide)
		return GPA(bits_between(entry, 47, tables->page_shift));
	if (tables->page_shift == 16)
		return GPA(bits_between(entry, 47, 16) | bits_field(entry, 15, 12) << 48);
	return GPA(bits_between(entry, 49, tables->page_shift) | bits_field(entry, 9, 8) << 50);
}

static struct page_entry decode(const struct page_tables *tables, uint64_t entry,
				unsigned int shift)
{
	bool last = shift == tables->page_shift;
	struct page_entry out = { .address = output_address(tables, entry) };

	if (!(entry & ENTRY_VALID) || (last && !(entry & ENTRY_TABLE_OR_PAGE)))
		return out;
	if (!last && (entry & ENTRY_TABLE_OR_PAGE)) {
		out.kind = PAGE_ENTRY_TABLE;
		out.executable = !(entry & TABLE_PXN);
		out.writable = !(entry & TABLE_READ_ONLY);
	} else {
		out.kind = PAGE_ENTRY_LEAF;
		out.executable = !(entry & ENTRY_PXN);
		out.writable = !(entry & ENTRY_READ_ONLY) || (entry & ENTRY_DIRTY_MANAGED);
	}
	return out;
}

/*
 * Linux has moved its mark for these entries, but a user page always has nG and PXN. A swap entry
 * never has both: nG is kept clear in it, or else its offset does not reach up to PXN.
 */
static uint64_t reveal(uint64_t entry, bool last_level)
{
	return entry & ENTRY_NOT_GLOBAL && entry & ENTRY_PXN ? entry | ENTRY_VALID : entry;
}

const struct arch_paging paging_arm64 = {
	.candidates = candidates,
	.activate = activate,
	.shapes = shapes,
	.shape_count = sizeof(shapes) / sizeof(*shapes),
	.leaf_bits = ENTRY_PXN | ENTRY_UXN,
	.decode = decode,
	.reveal = reveal,
	.split = true,
};
