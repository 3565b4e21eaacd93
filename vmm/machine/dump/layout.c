#include "vmm/machine/dump/layout.h"

#include "vmm/base/error.h"
#include "vmm/base/numbers.h"

#define NOTES_LIMIT (64 * MIB)

int dump_layout_add_notes(struct dump_layout *layout, const struct dump_source *source,
			  uint64_t offset, uint64_t size)
{
	if (size > NOTES_LIMIT - layout->notes.size)
		return error_set("it is damaged: it claims over %llu MiB of notes",
				 NOTES_LIMIT / MIB);

	char *room = buffer_room(&layout->notes, size);

	if (!room)
		return error_set("out of memory");
	layout->notes.size += size;
	return dump_source_read(source, offset, room, size);
}

int dump_layout_add_ram(struct dump_layout *layout, struct machine_ram range)
{
	struct machine_ram *last =
		layout->ram.count ? &layout->ram.items[layout->ram.count - 1] : NULL;

	if (!last || range.start.value - last->start.value > last->size)
		return vector_push(&layout->ram, range);
	last->size = MAX(last->size, range.start.value - last->start.value + range.size);
	return 0;
}

void dump_layout_free(struct dump_layout *layout)
{
	buffer_free(&layout->notes);
	free(layout->ram.items);
}

static int by_address(const void *address, const void *item)
{
	const struct machine_ram *range = item;
	uint64_t value = ((const gpa_t *)address)->value;

	return value < range->start.value ? -1 : value - range->start.value >= range->size;
}

bool dump_layout_has(const struct dump_layout *layout, gpa_t address, uint64_t size)
{
	if (!layout->ram.count)
		return false;

	const struct machine_ram *range =
		bsearch(&address, layout->ram.items, layout->ram.count, sizeof(*range), by_address);

	return range && size <= range->size - (address.value - range->start.value);
}
