/* makedumpfile's format: two headers, bitmaps of the pages, a table of them, and their data. */
#include "vmm/base/error.h"
#include "vmm/machine/dump/layout.h"
#include "vmm/machine/dump/vmcoreinfo.h"

#define LARGEST_PAGE 65536
#define STATUS_INCOMPLETE 8 /* makedumpfile found the disk full */
#define FIRST_VERSION_WITH_NOTES 4
#define LEVEL_ZERO_PAGES 1 /* these stay readable */
#define PAGE_BATCH 1024

struct kdump_header {
	char signature[8];
	uint32_t version;
	char system[65], node[65], release[65], build[65], machine[65], domain[65];
	uint64_t time[2];
	uint32_t status;
	uint32_t block_size;
	uint32_t subheader_blocks;
	uint32_t bitmap_blocks;
};

struct kdump_subheader {
	uint64_t physical_base;
	uint32_t level;
	uint32_t split;
	uint64_t split_pages[2];
	uint64_t vmcoreinfo_offset, vmcoreinfo_size;
	uint64_t notes_offset, notes_size;
	uint64_t erased_offset, erased_size;
};

/* One for each page that the bitmap lists, in order. */
struct kdump_page {
	uint64_t offset;
	uint32_t size;
	uint32_t compression;
	uint64_t flags;
};

struct page_cursor {
	const struct dump_source *source;
	uint64_t offset; /* of the next batch */
	struct kdump_page batch[PAGE_BATCH];
	size_t count, taken;
};

/* Returns 1 if the next page is whole, 0 if it is not, or -1. */
static int next_page(struct page_cursor *cursor, uint32_t page_size)
{
	const struct dump_source *source = cursor->source;

	if (cursor->taken == cursor->count) {
		uint64_t left = (source->size - cursor->offset) / sizeof(*cursor->batch);

		cursor->count = MIN(left, PAGE_BATCH);
		cursor->taken = 0;
		if (!cursor->count)
			return 0;
		if (dump_source_read(source, cursor->offset, cursor->batch,
				     cursor->count * sizeof(*cursor->batch)))
			return -1;
		cursor->offset += cursor->count * sizeof(*cursor->batch);
	}

	const struct kdump_page *page = &cursor->batch[cursor->taken++];

	return page->size && page->size <= page_size && page->offset <= source->size &&
	       page->size <= source->size - page->offset;
}

static int read_pages(struct dump_layout *layout, struct page_cursor *cursor, kdump_bmp_t *listed)
{
	uint64_t size = layout->page_size;

	for (kdump_addr_t page = 0, end; !kdump_bmp_find_set(listed, &page);) {
		end = page;
		if (kdump_bmp_find_clear(listed, &end) || end <= page)
			return error_set("its bitmap of pages is damaged");
		for (; page < end; page++) {
			int whole = next_page(cursor, size);

			if (whole < 0 ||
			    (whole &&
			     dump_layout_add_ram(layout,
						 (struct machine_ram){ GPA(page * size), size })))
				return -1;
			layout->lost_bytes += whole ? 0 : size;
		}
	}
	layout->truncated |= layout->lost_bytes != 0;
	return 0;
}

static int check_header(struct dump_layout *layout, struct kdump_header *header)
{
	uint32_t size = header->block_size;

	header->machine[sizeof(header->machine) - 1] = '\0';
	layout->arch = arch_find(header->machine);
	/* That is QEMU's name for any CPU. */
	if (!layout->arch && strcmp(header->machine, "Unknown") != 0)
		return error_set("its CPU is none of arm64, riscv64 and x86-64");
	if (header->version < FIRST_VERSION_WITH_NOTES || size < DUMP_SMALLEST_PAGE ||
	    size > LARGEST_PAGE || (size & (size - 1)) || !header->subheader_blocks)
		return error_set("its header is damaged, or is that of a 32-bit guest");
	layout->page_size = size;
	layout->truncated = header->status & STATUS_INCOMPLETE;
	return 0;
}

/* It need not lie within the notes. */
static int check_vmcoreinfo(const struct dump_source *source, const struct kdump_subheader *header)
{
	char text[VMCOREINFO_LIMIT];

	if (header->vmcoreinfo_size > sizeof(text))
		return error_set("its header is damaged: VMCOREINFO is larger than any kernel's");
	return dump_source_read(source, header->vmcoreinfo_offset, text, header->vmcoreinfo_size) ?:
		       vmcoreinfo_check(text, header->vmcoreinfo_size);
}

static int read_subheader(struct dump_layout *layout, const struct dump_source *source)
{
	struct kdump_subheader header;

	if (dump_source_read(source, layout->page_size, &header, sizeof(header)) ||
	    check_vmcoreinfo(source, &header) ||
	    dump_source_need(source, header.erased_offset, header.erased_size))
		return -1;
	if (header.split)
		return error_set(
			"it is one part of a split dump: join them with makedumpfile --reassemble");
	layout->filtered = header.level & ~LEVEL_ZERO_PAGES;
	return dump_layout_add_notes(layout, source, header.notes_offset, header.notes_size);
}

int dump_layout_of_kdump(struct dump_layout *layout, const struct dump_source *source)
{
	struct kdump_header header;

	if (dump_source_read(source, 0, &header, sizeof(header)) || check_header(layout, &header))
		return -1;
	layout->page_table =
		(1ULL + header.subheader_blocks + header.bitmap_blocks) * header.block_size;
	return dump_source_need(source, 0, layout->page_table) ?: read_subheader(layout, source);
}

int dump_layout_add_pages(struct dump_layout *layout, const struct dump_source *source,
			  kdump_ctx_t *library)
{
	struct page_cursor cursor = { source, .offset = layout->page_table };
	kdump_attr_t listed;

	if (kdump_get_attr(library, KDUMP_ATTR_FILE_PAGEMAP, &listed))
		return error_set("its bitmap of pages is damaged: %s", kdump_get_err(library));
	return read_pages(layout, &cursor, listed.val.bitmap);
}
