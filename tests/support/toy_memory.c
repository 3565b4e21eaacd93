/* The toy guest's addresses, its text and its allocator. */
#include "tests/support/toy_parts.h"

uint64_t toy_random(struct toy_guest *guest, uint64_t limit)
{
	uint64_t mixed = guest->random += 0x9e3779b97f4a7c15;

	mixed = (mixed ^ mixed >> 31) * 0xd6e8feb86659fd93;
	mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
	return (mixed ^ mixed >> 32) % limit;
}

bool toy_has(const struct toy_guest *guest, enum toy_name function)
{
	return !toy_is_in_module(function) || guest->loader.stage != TOY_MODULE_ABSENT;
}

static gva_t module_text(const struct toy_guest *guest)
{
	return TOY_AT(module_places) + guest->loader.place * TOY_PAGE;
}

gva_t toy_address(const struct toy_guest *guest, enum toy_name function)
{
	if (toy_is_in_module(function))
		return module_text(guest) + (1 + function - TOY_MODULE_PROBE) * TOY_FUNCTION_SIZE;
	return toy_function(TOY_FIRST_NAMED + function);
}

static size_t page_of(gva_t address)
{
	return (address - TOY_AT(heap)) / TOY_PAGE;
}

enum toy_page_state *toy_page_state(struct toy_guest *guest, gva_t address)
{
	return page_of(address) < TOY_HEAP_PAGES ? &guest->heap.states[page_of(address)] : NULL;
}

static bool is_free(const struct toy_guest *guest, gva_t address)
{
	return page_of(address) < TOY_HEAP_PAGES &&
	       guest->heap.states[page_of(address)] == TOY_PAGE_FREE;
}

void *toy_at(const struct toy_guest *guest, gva_t address, size_t size)
{
	toy_require(address - TOY_BASE <= sizeof(*guest->memory) - size &&
			    !is_free(guest, address) && !is_free(guest, address + size - 1),
		    "the guest faults at 0x%" PRIx64, address);
	return (char *)guest->memory + (address - TOY_BASE);
}

uint8_t *toy_own_text(struct toy_guest *guest, gva_t address)
{
	if (address - TOY_AT(text) < sizeof(guest->own_text))
		return (uint8_t *)guest->own_text + (address - TOY_AT(text));
	if (address - module_text(guest) < TOY_PAGE && toy_has(guest, TOY_MODULE_PROBE))
		return guest->own_module + (address - module_text(guest));
	return NULL;
}

void toy_poke(struct toy_guest *guest, gva_t address, const void *bytes, size_t size)
{
	uint8_t *own = toy_own_text(guest, address);

	toy_require(own, "0x%" PRIx64 " is no text", address);
	memcpy(own, bytes, size);
	memcpy(toy_at(guest, address, size), bytes, size);
}

/* The first gap with a free page on either side, by which the end of an allocation is known. */
gva_t toy_allocate(struct toy_guest *guest, size_t size)
{
	struct toy_heap *heap = &guest->heap;
	size_t pages = align_up(size, TOY_PAGE) / TOY_PAGE, gap = 0;

	for (size_t end = 0; end < TOY_HEAP_PAGES; end++) {
		gap = heap->states[end] == TOY_PAGE_FREE ? gap + 1 : 0;
		if (gap < pages + 2)
			continue;
		for (size_t page = end - pages; page < end; page++)
			heap->states[page] = TOY_PAGE_DATA;
		heap->used += pages;
		return TOY_AT(heap) + (end - pages) * TOY_PAGE;
	}
	return 0;
}

/* It clears the pages, so that they are zero when they are next handed out. */
void toy_free(struct toy_guest *guest, gva_t address)
{
	toy_require(address % TOY_PAGE == 0 && toy_page_state(guest, address) &&
			    !is_free(guest, address) && is_free(guest, address - 1),
		    "vfree() of 0x%" PRIx64 ", which is not allocated", address);
	for (; !is_free(guest, address); address += TOY_PAGE) {
		memset(toy_at(guest, address, TOY_PAGE), 0, TOY_PAGE);
		guest->heap.states[page_of(address)] = TOY_PAGE_FREE;
		guest->heap.used--;
	}
}
