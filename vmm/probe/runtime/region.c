#include "vmm/probe/runtime/region.h"

#include <inttypes.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/linux/space.h"

#define PAGE 4096

struct region_page {
	gpa_t address;
	uint8_t *mapped;
};

int region_open(struct region *region, const struct kernel *kernel, gva_t address, size_t size)
{
	size_t count = align_up(address % PAGE + size, PAGE) / PAGE;
	struct machine *machine = kernel_machine(kernel);
	struct kernel_mapping mapping;
	uint8_t probe;
	AUTO_WALKS walks;

	walks_remember(&walks);
	region_close(region);
	if (!address || address % sizeof(uint64_t))
		return error_set("the tracer's memory cannot be at 0x%" PRIx64, address);

	struct region_page *pages = allocate(count, sizeof(*pages));

	if (!pages)
		return -1;
	for (size_t i = 0; i < count; i++) {
		if (kernel_translate(kernel, align_down(address, PAGE) + i * PAGE, &mapping) ||
		    (!(pages[i].mapped = machine_map(machine, mapping.address, PAGE)) &&
		     machine_read(machine, mapping.address, &probe, 1))) {
			free(pages);
			return error_context("cannot reach the tracer's memory at 0x%" PRIx64,
					     address);
		}
		pages[i].address = mapping.address;
	}
	*region = (struct region){ machine, address, size, pages };
	return 0;
}

void region_close(struct region *region)
{
	free(region->pages);
	*region = (struct region){ 0 };
}

static const struct region_page *page_at(const struct region *region, size_t offset, size_t *within)
{
	size_t from_page = region->address % PAGE + offset;

	*within = from_page % PAGE;
	return &region->pages[from_page / PAGE];
}

gpa_t region_physical(const struct region *region, size_t offset)
{
	size_t within;
	const struct region_page *page = page_at(region, offset, &within);

	return gpa_add(page->address, within);
}

static int check_range(const struct region *region, size_t offset, size_t size)
{
	if (offset > region->size || size > region->size - offset)
		return error_set("an access lies outside the tracer's memory in the guest");
	return 0;
}

void *region_map(const struct region *region, size_t offset, size_t size)
{
	size_t within;

	if (check_range(region, offset, size))
		return NULL;

	const struct region_page *page = page_at(region, offset, &within);

	return page->mapped && size <= PAGE - within ? page->mapped + within : NULL;
}

static int copy(const struct region *region, size_t offset, uint8_t *bytes, size_t size, bool in)
{
	if (check_range(region, offset, size))
		return -1;
	while (size) {
		size_t within;
		const struct region_page *page = page_at(region, offset, &within);
		size_t length = MIN(size, PAGE - within);
		gpa_t address = gpa_add(page->address, within);

		if (page->mapped)
			memcpy(in ? page->mapped + within : bytes,
			       in ? bytes : page->mapped + within, length);
		else if (in ? machine_write(region->machine, address, bytes, length) :
			      machine_read(region->machine, address, bytes, length))
			return -1;
		offset += length;
		bytes += length;
		size -= length;
	}
	return 0;
}

int region_read(const struct region *region, size_t offset, void *to, size_t size)
{
	return copy(region, offset, to, size, false);
}

int region_write(const struct region *region, size_t offset, const void *from, size_t size)
{
	return copy(region, offset, (uint8_t *)from, size, true);
}

uint64_t region_load(const struct region *region, size_t offset, size_t size)
{
	uint64_t value = 0;
	size_t within;

	if (check_range(region, offset, size))
		return 0;

	const struct region_page *page = page_at(region, offset, &within);

	if (!page->mapped)
		return machine_read(region->machine, gpa_add(page->address, within), &value, size) ?
			       0 :
			       value;
	if (size == sizeof(uint32_t))
		return __atomic_load_n((uint32_t *)(page->mapped + within), __ATOMIC_ACQUIRE);
	return __atomic_load_n((uint64_t *)(page->mapped + within), __ATOMIC_ACQUIRE);
}

int region_store(const struct region *region, size_t offset, size_t size, uint64_t value)
{
	if (check_range(region, offset, size))
		return -1;

	size_t within;
	const struct region_page *page = page_at(region, offset, &within);

	if (!page->mapped)
		return machine_write(region->machine, gpa_add(page->address, within), &value, size);
	if (size == sizeof(uint32_t))
		__atomic_store_n((uint32_t *)(page->mapped + within), value, __ATOMIC_RELEASE);
	else
		__atomic_store_n((uint64_t *)(page->mapped + within), value, __ATOMIC_RELEASE);
	return 0;
}
