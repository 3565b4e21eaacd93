/* The radix walk that all three CPUs share: each table is a page of 8-byte entries. */
#include "arch/paging.h"

static bool is_canonical(const struct arch_paging *paging, const struct page_tables *tables,
			 gva_t address)
{
	int64_t top = (int64_t)address >> (tables->address_bits - !paging->split);

	return top == 0 || top == -1;
}

bool paging_walk(const struct arch_paging *paging, const struct page_tables *tables,
		 const struct entry_reader *reader, gva_t address, struct page_mapping *out)
{
	unsigned int stride = tables->page_shift - 3;
	unsigned int high = tables->address_bits - 1;
	unsigned int shift = high - (high - tables->page_shift) % stride;
	gpa_t table = tables->root;

	*out = (struct page_mapping){ .size = 1ULL << shift, .executable = true, .writable = true };
	if (!is_canonical(paging, tables, address))
		return false;
	for (; high >= tables->page_shift; high = shift - 1, shift -= stride) {
		uint64_t within = bits_between(address, shift - 1, 0);
		gpa_t slot = gpa_add(table, 8 * bits_field(address, high, shift));
		uint64_t raw;

		out->size = (1ULL << shift) - within;
		if (!reader->read(reader->context, slot, &raw))
			return false;
		if (!raw && shift == tables->page_shift)
			out->address = slot;
		if (tables->user)
			raw = paging->reveal(raw, shift == tables->page_shift);

		struct page_entry entry = paging->decode(tables, raw, shift);

		if (entry.kind == PAGE_ENTRY_INVALID)
			return false;
		out->executable &= entry.executable;
		out->writable &= entry.writable;
		if (entry.kind == PAGE_ENTRY_LEAF) {
			unsigned int span = entry.run_shift ? entry.run_shift : shift;

			out->address = GPA(bits_between(entry.address.value, 63, span) |
					   bits_between(address, span - 1, 0));
			return true;
		}
		table = entry.address;
	}
	return false;
}

gva_t paging_strip(const struct arch_paging *paging, const struct page_tables *tables,
		   gva_t address)
{
	uint64_t top = ~0ULL << tables->address_bits;

	if (!paging->split)
		return address;
	/* Bit 55 selects the half, and neither tags nor codes use it. */
	return bits_field(address, 55, 55) ? address | top : address & ~top;
}
