#include "vmm/linux/space.h"

#include "vmm/base/error.h"

#define SEARCH_CHUNK (256U << 10)

static _Thread_local struct walks *remembered;

void walks_remember(struct walks *walks)
{
	walks->outer = remembered;
	walks->count = 0;
	remembered = walks;
}

void walks_forget(struct walks *walks)
{
	remembered = walks->outer;
}

static bool read_entry(void *machine, gpa_t address, uint64_t *entry)
{
	struct walks *walks = remembered;

	for (size_t i = 0; walks && i < MIN(walks->count, WALKS_ENTRIES); i++) {
		if (walks->entries[i].at.value == address.value) {
			*entry = walks->entries[i].value;
			return true;
		}
	}
	if (machine_read(machine, address, entry, sizeof(*entry)))
		return false;
	if (walks) {
		walks->entries[walks->count % WALKS_ENTRIES].at = address;
		walks->entries[walks->count++ % WALKS_ENTRIES].value = *entry;
	}
	return true;
}

bool tables_walk(struct machine *machine, const struct page_tables *tables, gva_t address,
		 struct page_mapping *out)
{
	const struct entry_reader reader = { read_entry, machine };

	return paging_walk(machine->arch->paging, tables, &reader, address, out);
}

static gpa_t image_physical(const struct space *space, gva_t address)
{
	return GPA(address - space->image_offset);
}

bool tables_map_image(const struct space *space, const struct page_tables *tables, gva_t address)
{
	struct page_mapping mapping;

	return tables_walk(space->machine, tables, address, &mapping) &&
	       mapping.address.value == image_physical(space, address).value;
}

int image_read(const struct space *space, gva_t address, void *to, size_t size)
{
	return machine_read(space->machine, image_physical(space, address), to, size);
}

/* A dump may leave out the pages that the kernel has freed. Those are read as zeros. */
static void read_for_search(const struct space *space, gva_t start, char *to, size_t size)
{
	uint64_t page = space_page_size(space);

	if (!image_read(space, start, to, size))
		return;
	for (size_t done = 0, length; done < size; done += length) {
		length = MIN(size - done, page - (start + done) % page);
		if (image_read(space, start + done, to + done, length))
			memset(to + done, 0, length);
	}
}

gva_t image_search(const struct space *space, struct range range, const void *bytes, size_t size)
{
	AUTO_FREE char *copy = NULL;

	while (range.size >= size) {
		size_t length = MIN(range.size, SEARCH_CHUNK);
		const char *chunk =
			machine_map(space->machine, image_physical(space, range.start), length);

		if (!chunk) {
			copy = copy ? copy : allocate(1, SEARCH_CHUNK);
			if (!copy)
				return 0;
			read_for_search(space, range.start, copy, length);
			chunk = copy;
		}

		const char *found = memmem(chunk, length, bytes, size);

		if (found)
			return range.start + (found - chunk);
		range.start += length - size + 1;
		range.size -= length - size + 1;
	}
	return 0;
}

int space_own_tables(const struct space *space, struct page_tables *out)
{
	gva_t root = space->own_root;

	if (!root && space->own_root_pointer &&
	    image_read(space, space->own_root_pointer, &root, sizeof(root)))
		return -1;
	if (!range_has(space->image, root))
		return error_of(
			ERROR_UNSUPPORTED,
			"cannot find the kernel's page tables: build it with CONFIG_KALLSYMS_ALL=y");
	*out = space->tables;
	/* An arm64 kernel built for more address bits than its CPU has starts inside the page. */
	out->root = gpa_add(image_physical(space, root),
			    space->tables.root.value % space_page_size(space));
	return 0;
}

/* While the kernel replaces its first tables, only the place of its image is certain. */
static bool walk_early(const struct space *space, gva_t address, struct page_mapping *out)
{
	uint64_t page = space_page_size(space);
	struct page_tables tables;

	if (!range_has(space->image, address))
		return !space_own_tables(space, &tables) &&
		       tables_walk(space->machine, &tables, address, out);
	if (tables_map_image(space, &space->tables, address))
		return tables_walk(space->machine, &space->tables, address, out);

	bool code = range_has(space->text, address) || range_has(space->init_text, address);

	*out = (struct page_mapping){
		.address = image_physical(space, address),
		.size = page - address % page,
		.executable = code,
		.writable = !code,
	};
	return true;
}

bool space_walk(const struct space *space, gva_t address, struct page_mapping *out)
{
	if (space->state == SPACE_EARLY)
		return walk_early(space, address, out);
	return tables_walk(space->machine, &space->tables, address, out);
}
