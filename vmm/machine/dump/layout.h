/*
 * What a dump's headers promise, checked against its size. libkdumpfile reads zeros beyond the end
 * of a truncated file and keeps most notes to itself, so it is asked only for pages that are known
 * from here to be whole.
 */
#pragma once

#include <libkdumpfile/kdumpfile.h>

#include "vmm/base/buffer.h"
#include "vmm/machine/dump/source.h"
#include "vmm/machine/machine.h"

#define DUMP_SMALLEST_PAGE 4096

struct dump_layout {
	const struct arch *arch; /* NULL if the header names none, and the notes have to tell */
	uint32_t page_size; /* of the file, whatever the guest's is */
	uint64_t page_table; /* in the kdump format, its offset */
	struct buffer notes;
	VECTOR(struct machine_ram) ram; /* what the file has; sorted, without overlaps */
	uint64_t lost_bytes; /* of memory that it should have too */
	bool truncated;
	bool filtered; /* it leaves out pages on purpose */
};

/* Each fills a zeroed `layout`. The second leaves its `ram` to the third. */
int dump_layout_of_elf(struct dump_layout *layout, const struct dump_source *source);
int dump_layout_of_kdump(struct dump_layout *layout, const struct dump_source *source);
int dump_layout_add_pages(struct dump_layout *layout, const struct dump_source *source,
			  kdump_ctx_t *library);
void dump_layout_free(struct dump_layout *layout);

bool dump_layout_has(const struct dump_layout *layout, gpa_t address, uint64_t size);

/* For those three. A range that starts in or right behind the last one is joined to it. */
int dump_layout_add_ram(struct dump_layout *layout, struct machine_ram range);
int dump_layout_add_notes(struct dump_layout *layout, const struct dump_source *source,
			  uint64_t offset, uint64_t size);
