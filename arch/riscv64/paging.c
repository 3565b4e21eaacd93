/* Sv39, Sv48 and Sv57, with the 64 KiB pages of Svnapot. */
#include "arch/paging.h"

#define PAGE_SHIFT 12
#define MODE_SV39 8
#define MODE_SV57 10

#define ENTRY_VALID (1ULL << 0)
#define ENTRY_READ (1ULL << 1)
#define ENTRY_WRITE (1ULL << 2)
#define ENTRY_EXECUTE (1ULL << 3)
#define ENTRY_USER (1ULL << 4)
#define ENTRY_GLOBAL (1ULL << 5)
#define ENTRY_NAPOT (1ULL << 63)
#define NAPOT_SHIFT 16

static size_t candidates(const struct vcpu_registers *registers,
			 struct page_tables out[PAGING_MAX_CANDIDATES])
{
	unsigned int mode = bits_field(registers->page_root, 63, 60);

	if (mode < MODE_SV39 || mode > MODE_SV57)
		return 0;
	out[0] = (struct page_tables){
		.root = GPA(bits_field(registers->page_root, 43, 0) << PAGE_SHIFT),
		.page_shift = PAGE_SHIFT,
		.address_bits = 39 + 9 * (mode - MODE_SV39),
	};
	return 1;
}

static void activate(const struct page_tables *tables, struct vcpu_registers *registers)
{
	uint64_t mode = MODE_SV39 + (tables->address_bits - 39) / 9;

	registers->page_root = mode << 60 | tables->root.value >> PAGE_SHIFT;
}

static const struct page_tables shapes[] = {
	{ .page_shift = PAGE_SHIFT, .address_bits = 57 },
	{ .page_shift = PAGE_SHIFT, .address_bits = 48 },
	{ .page_shift = PAGE_SHIFT, .address_bits = 39 },
};

static struct page_entry decode(const struct page_tables *tables, uint64_t entry,
				unsigned int shift)
{
	struct page_entry out = { .address = GPA(bits_field(entry, 53, 10) << PAGE_SHIFT) };

	if (!(entry & ENTRY_VALID) || (entry & (ENTRY_READ | ENTRY_WRITE)) == ENTRY_WRITE)
		return out;
	if (!(entry & (ENTRY_READ | ENTRY_EXECUTE))) {
		out.kind = PAGE_ENTRY_TABLE;
		out.executable = out.writable = true;
		return out;
	}
	out.kind = PAGE_ENTRY_LEAF;
	out.executable = (entry & ENTRY_EXECUTE) && !(entry & ENTRY_USER);
	out.writable = entry & ENTRY_WRITE;
	if ((entry & ENTRY_NAPOT) && shift == PAGE_SHIFT)
		out.run_shift = NAPOT_SHIFT;
	return out;
}

/* In an invalid entry, the global bit is Linux's _PAGE_PROT_NONE. */
static uint64_t reveal(uint64_t entry, bool last_level)
{
	if (entry & ENTRY_VALID || !(entry & ENTRY_GLOBAL))
		return entry;
	return entry | ENTRY_VALID | ENTRY_READ;
}

const struct arch_paging paging_riscv64 = {
	.candidates = candidates,
	.activate = activate,
	.shapes = shapes,
	.shape_count = sizeof(shapes) / sizeof(*shapes),
	.decode = decode,
	.reveal = reveal,
	.image_window = 0xffffffff80000000,
	.image_window_size = 1ULL << 30,
};
