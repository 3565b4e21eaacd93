/* Four- and five-level paging. */
#include "arch/paging.h"

#define PAGE_SHIFT 12
#define LARGEST_PAGE_SHIFT 30
#define REAL_MODE_LIMIT (1ULL << 20)
#define CR0_PAGING (1ULL << 31)
#define CR4_PAE (1ULL << 5)
#define CR4_LA57 (1ULL << 12)
/* With isolation, a process's root is a pair of pages, and user code runs on the second. */
#define ISOLATED_ROOT (1ULL << PAGE_SHIFT)

#define ENTRY_PRESENT (1ULL << 0)
#define ENTRY_WRITE (1ULL << 1)
#define ENTRY_LARGE (1ULL << 7)
#define ENTRY_GLOBAL (1ULL << 8)
#define ENTRY_NO_EXECUTE (1ULL << 63)

static size_t candidates(const struct vcpu_registers *registers,
			 struct page_tables out[PAGING_MAX_CANDIDATES])
{
	if (!(registers->system_control & CR0_PAGING) || !(registers->page_control & CR4_PAE))
		return 0;
	out[0] = (struct page_tables){
		.root = GPA(bits_between(registers->page_root, 51, PAGE_SHIFT)),
		.page_shift = PAGE_SHIFT,
		.address_bits = registers->page_control & CR4_LA57 ? 57 : 48,
	};
	if (!(out[0].root.value & ISOLATED_ROOT))
		return 1;
	out[1] = out[0];
	out[1].root.value &= ~ISOLATED_ROOT;
	return 2;
}

static void activate(const struct page_tables *tables, struct vcpu_registers *registers)
{
	registers->system_control = CR0_PAGING;
	registers->page_control = CR4_PAE | (tables->address_bits == 57 ? CR4_LA57 : 0);
	registers->page_root = tables->root.value;
}

static const struct page_tables shapes[] = {
	{ .page_shift = PAGE_SHIFT, .address_bits = 48 },
	{ .page_shift = PAGE_SHIFT, .address_bits = 57 },
};

/*
 * Linux keeps a root in the first megabyte, where a CPU that starts in real mode can reach it. It
 * takes the highest free place, so whatever an earlier kernel has left lies lower.
 */
static bool guess(size_t index, struct page_tables *out)
{
	*out = (struct page_tables){
		.root = GPA(REAL_MODE_LIMIT - ((index / 2 + 1) << PAGE_SHIFT)),
		.page_shift = PAGE_SHIFT,
		.address_bits = index % 2 ? 57 : 48,
	};
	return out->root.value != 0;
}

static struct page_entry decode(const struct page_tables *tables, uint64_t entry,
				unsigned int shift)
{
	bool leaf = shift == PAGE_SHIFT || (entry & ENTRY_LARGE);

	if (!(entry & ENTRY_PRESENT) || (leaf && shift > LARGEST_PAGE_SHIFT))
		return (struct page_entry){ .kind = PAGE_ENTRY_INVALID };
	return (struct page_entry){
		.kind = leaf ? PAGE_ENTRY_LEAF : PAGE_ENTRY_TABLE,
		.address = GPA(bits_between(entry, 51, PAGE_SHIFT)),
		.executable = !(entry & ENTRY_NO_EXECUTE),
		.writable = entry & ENTRY_WRITE,
	};
}

/*
 * In an absent entry, the global bit is Linux's _PAGE_PROTNONE, and a huge page that is being split
 * keeps only its size bit. Against L1TF, the address in such an entry is inverted.
 */
static uint64_t reveal(uint64_t entry, bool last_level)
{
	uint64_t marks = last_level ? ENTRY_GLOBAL : ENTRY_GLOBAL | ENTRY_LARGE;

	if (entry & ENTRY_PRESENT || !(entry & marks))
		return entry;
	return (entry ^ bits_between(~0ULL, 51, PAGE_SHIFT)) | ENTRY_PRESENT;
}

const struct arch_paging paging_x86_64 = {
	.candidates = candidates,
	.activate = activate,
	.shapes = shapes,
	.shape_count = sizeof(shapes) / sizeof(*shapes),
	.guess = guess,
	.decode = decode,
	.reveal = reveal,
	.image_window = 0xffffffff80000000,
	.image_window_size = 1ULL << 30,
};
