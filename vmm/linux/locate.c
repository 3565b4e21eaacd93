/*
 * Finds the kernel's image. The search starts at code that a vCPU's registers point to and stays
 * within what that vCPU's page tables map, so other copies of a kernel in RAM are never looked at.
 * Only when the vCPUs may all be in nested guests does it start from tables that none of them uses.
 */
#include "vmm/linux/locate.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/linux/kallsyms.h"

#define PROBE_STEP (64U << 10)
#define LARGEST_HOLE (32 * MIB) /* freed init memory and padding */
#define MAX_WINDOW_STEPS 4096
#define MAX_SEARCHES 8
#define MAX_TOKEN_TABLES 4
#define MAX_DIGIT_RUNS 256
#define VECTORS_ALIGNMENT 2048
#define TRAMPOLINE_PAGES 4

/* How far a search has come. The farthest explains its failure. */
enum finding {
	FOUND_NOTHING,
	FOUND_PAGING,
	FOUND_BANNER,
	FOUND_UNREADABLE_KALLSYMS,
};

struct search {
	struct space *space;
	struct symbol_set *symbols;
	struct range searched[MAX_SEARCHES];
	uint64_t offsets[MAX_SEARCHES];
	size_t count;
	enum finding finding;
	char not_understood[128];
};

/* From `start` to where the tables stop mapping it contiguously, to within PROBE_STEP. */
static struct range image_extent(const struct space *space, gva_t start)
{
	uint64_t size = 0;

	for (uint64_t at = 0;
	     at < IMAGE_MAX_SIZE && at - size < LARGEST_HOLE && start + at >= start;) {
		struct page_mapping mapping;
		bool mapped = tables_walk(space->machine, &space->tables, start + at, &mapping);

		if (mapped && mapping.address.value != start + at - space->image_offset)
			break;
		at = align_up(start + at + MIN(mapping.size, IMAGE_MAX_SIZE), PROBE_STEP) - start;
		if (mapped)
			size = at;
	}
	return (struct range){ start, MIN(size, IMAGE_MAX_SIZE) };
}

static struct range range_between(const struct symbol_set *symbols, const char *first,
				  const char *last)
{
	gva_t start = symbol_set_core(symbols, first);
	gva_t end = symbol_set_core(symbols, last);

	return (struct range){ start, start && end - start < IMAGE_MAX_SIZE ? end - start : 0 };
}

/* Takes the symbols if they describe the image that they were found in, at these addresses. */
static bool image_accept(struct space *space, struct symbol_set *symbols, struct range extent)
{
	gva_t start = symbol_set_core(symbols, "_text");
	gva_t end = symbol_set_core(symbols, "_end");
	struct page_mapping mapping;

	space->text = range_between(symbols, "_stext", "_etext");
	space->init_text = range_between(symbols, "_sinittext", "_einittext");
	symbols->lists_data = symbol_set_core(symbols, "init_task") != 0;
	/* On RISC-V, the code that starts each CPU lies before that. */
	if (start - symbol_set_core(symbols, "_start") < MIB)
		start = symbol_set_core(symbols, "_start");
	if (!start || space->text.start - start > IMAGE_MAX_SIZE)
		start = space->text.start;
	if (!end)
		end = extent.start + extent.size;
	space->image = (struct range){ start, end - start };
	return space->text.size && space->image.size <= IMAGE_MAX_SIZE &&
	       extent.start + PROBE_STEP * 32ULL - start < space->image.size + PROBE_STEP * 32ULL &&
	       tables_map_image(space, &space->tables, space->text.start) &&
	       tables_walk(space->machine, &space->tables, space->text.start, &mapping) &&
	       mapping.executable;
}

static bool search_extent(struct search *search, struct range extent)
{
	static const char banner[] = "Linux version ";
	struct space *space = search->space;
	struct range rest = extent;
	size_t tables = 0;

	for (size_t i = 0; i < MAX_DIGIT_RUNS && tables < MAX_TOKEN_TABLES; i++) {
		gva_t digits = image_search(space, rest, kallsyms_digits, sizeof(kallsyms_digits));

		if (!digits)
			break;
		rest = (struct range){ digits + 1, extent.start + extent.size - digits - 1 };
		if (!kallsyms_read(space, digits, &search->symbols->core)) {
			if (image_accept(space, search->symbols, extent))
				return true;
			symbol_table_free(&search->symbols->core);
			tables++;
		} else if (error_kind() != ERROR_NOT_FOUND) {
			snprintf(search->not_understood, sizeof(search->not_understood), "%s",
				 error_text());
			search->finding = FOUND_UNREADABLE_KALLSYMS;
			tables++;
		}
	}
	if (!tables && image_search(space, extent, banner, strlen(banner)))
		search->finding = MAX(search->finding, FOUND_BANNER);
	return false;
}

static bool search_from(struct search *search, gva_t code)
{
	struct space *space = search->space;
	struct page_mapping mapping;

	if (search->count == MAX_SEARCHES || !address_is_kernel(code) ||
	    !tables_walk(space->machine, &space->tables, code, &mapping) || !mapping.executable)
		return false;
	space->image_offset = code - mapping.address.value;

	struct range extent = image_extent(space, code);

	for (size_t i = 0; i < search->count; i++) {
		if (search->offsets[i] == space->image_offset &&
		    range_has(search->searched[i], code) &&
		    range_has(search->searched[i], code + extent.size - 1))
			return false;
	}
	/* Modules and trampolines are mapped page by page, and are not worth counting. */
	if (extent.size < MIB)
		return false;
	search->offsets[search->count] = space->image_offset;
	search->searched[search->count++] = extent;
	return search_extent(search, extent);
}

static bool search_window(struct search *search)
{
	const struct space *space = search->space;
	const struct arch_paging *paging = space->machine->arch->paging;
	uint64_t at = 0;

	for (size_t i = 0; i < MAX_WINDOW_STEPS && at < paging->image_window_size; i++) {
		struct page_mapping mapping;

		if (tables_walk(space->machine, &space->tables, paging->image_window + at,
				&mapping) &&
		    mapping.executable)
			return search_from(search, paging->image_window + at);
		at += mapping.size;
	}
	return false;
}

/*
 * An arm64 vCPU that runs user code under page-table isolation has only its trampoline to show.
 * In or beside that lies the address of the real vectors, which the trampoline jumps to.
 */
static bool search_trampoline(struct search *search, gva_t vectors)
{
	const struct space *space = search->space;
	uint64_t page = space_page_size(space);
	AUTO_FREE gva_t *words = allocate(1, page);

	for (int i = -TRAMPOLINE_PAGES; words && i <= TRAMPOLINE_PAGES; i++) {
		struct page_mapping mapping;

		if (!tables_walk(space->machine, &space->tables,
				 align_down(vectors, page) + i * page, &mapping) ||
		    machine_read(space->machine, mapping.address, words, page))
			continue;
		for (size_t j = 0; j < page / sizeof(*words); j++) {
			if (words[j] % VECTORS_ALIGNMENT == 0 && search_from(search, words[j]))
				return true;
		}
	}
	return false;
}

static bool search_vcpu(struct search *search, const struct vcpu_registers *registers)
{
	const struct arch_paging *paging = search->space->machine->arch->paging;
	struct page_tables candidates[PAGING_MAX_CANDIDATES];
	size_t count = paging->candidates(registers, candidates);
	bool has_vectors = address_is_kernel(registers->vectors);

	if (count)
		search->finding = MAX(search->finding, FOUND_PAGING);
	if (!has_vectors && !address_is_kernel(registers->pc) && !registers->user)
		return false;
	for (size_t i = 0; i < count; i++) {
		search->space->tables = candidates[i];
		if (search_from(search, registers->vectors) || search_window(search) ||
		    search_from(search, registers->pc) || search_from(search, registers->link) ||
		    (paging->split && has_vectors && search_trampoline(search, registers->vectors)))
			return true;
	}
	return false;
}

static bool search_guessed_tables(struct search *search)
{
	const struct arch_paging *paging = search->space->machine->arch->paging;

	search->count = 0;
	for (size_t i = 0; paging->guess && paging->guess(i, &search->space->tables); i++) {
		if (search_window(search))
			return true;
	}
	return false;
}

int locate_kernel(struct space *space, struct symbol_set *symbols,
		  const struct vcpu_registers *registers, size_t count)
{
	struct search search = { .space = space, .symbols = symbols };
	bool nested = false;

	for (size_t cpu = 0; cpu < count; cpu++) {
		if (search_vcpu(&search, &registers[cpu]))
			return 0;
		nested |= registers[cpu].nesting != NESTING_NONE;
	}
	if (nested && search_guessed_tables(&search))
		return 0;
	if (search.finding == FOUND_UNREADABLE_KALLSYMS)
		return error_of(ERROR_UNSUPPORTED, "cannot read the guest kernel's kallsyms: %s",
				search.not_understood);
	if (search.finding == FOUND_BANNER)
		return LOCATE_NO_SYMBOLS;
	if (nested)
		return error_of(
			ERROR_NOT_FOUND,
			"no vCPU runs a Linux kernel: each is inside a VM of the guest's own, or the guest is not Linux; try again while one of them is outside");
	if (search.finding == FOUND_NOTHING)
		return error_of(
			ERROR_NOT_FOUND,
			"no vCPU has 64-bit paging on: the guest is still in its firmware or boot loader, or is not a 64-bit Linux");
	return error_of(
		ERROR_NOT_FOUND,
		"no vCPU runs a Linux kernel: the guest is still in its firmware or boot loader, or is not Linux");
}
