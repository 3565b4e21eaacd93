#include "vmm/linux/root_search.h"

#define SMALLEST_PAGE 4096
#define WIDEST_IMAGE_BITS 48 /* wider tables only make room for the linear map */
#define IMAGE_ALIGNMENT (2 * MIB) /* of the distance between its virtual and physical addresses */
#define LARGEST_IMAGE_LEAF 25 /* its log2 */
#define CODE_STEP (64U << 10)
#define LARGEST_HOLE (32 * MIB)
#define ENTRY_BATCH 512
#define LEAST_BUDGET (1U << 17)
#define BUDGET_PER_PAGE 32

enum outcome {
	OUTCOME_NOT_HERE,
	OUTCOME_FOUND,
	OUTCOME_NO_TABLES,
};

/* A page that is tried as the top table of one shape. */
struct trial {
	struct root_search *search;
	struct root_found *out;
	gva_t lowest; /* that an image can have */
};

struct table {
	gpa_t address;
	gva_t start; /* of what it maps */
	unsigned int shift; /* the log2 of what each entry maps */
	size_t count;
};

static bool spend(struct root_search *search)
{
	if (!search->budget)
		return false;
	search->budget--;
	return true;
}

/* The root is mapped at `address`. In the image, and not in the linear map, code comes before. */
static enum outcome find_code(struct trial *trial, gva_t address)
{
	struct root_found *out = trial->out;
	uint64_t offset = address - out->tables.root.value;
	gva_t mapped = align_down(address, CODE_STEP);

	out->code = 0;
	for (gva_t at = mapped;
	     address - at < IMAGE_MAX_SIZE && mapped - at < LARGEST_HOLE && spend(trial->search);
	     at -= CODE_STEP) {
		struct page_mapping mapping;

		if (!tables_walk(trial->search->machine, &out->tables, at, &mapping))
			continue;
		if (mapping.address.value != at - offset)
			break;
		mapped = at;
		if (mapping.executable) {
			out->code = at;
			out->image = mapping.address;
		}
	}
	return out->code ? OUTCOME_FOUND : OUTCOME_NOT_HERE;
}

/* A lower table that is taken for a root seems to have leaves which are huge and misaligned. */
static enum outcome search_leaf(struct trial *trial, gpa_t leaf, gva_t start, unsigned int shift)
{
	uint64_t within = trial->out->tables.root.value - leaf.value;

	if (shift > LARGEST_IMAGE_LEAF || leaf.value % (1ULL << shift) || within >> shift ||
	    (start - leaf.value) % IMAGE_ALIGNMENT)
		return OUTCOME_NOT_HERE;
	return find_code(trial, start + within);
}

static enum outcome search_table(struct trial *trial, struct table table);

static enum outcome search_entry(struct trial *trial, uint64_t raw, gva_t start, unsigned int shift)
{
	const struct arch_paging *paging = trial->search->machine->arch->paging;
	const struct page_tables *tables = &trial->out->tables;
	struct page_entry entry = paging->decode(tables, raw, shift);
	unsigned int stride = tables->page_shift - 3;

	if (entry.kind == PAGE_ENTRY_LEAF && paging->leaf_bits && !(raw & paging->leaf_bits))
		return OUTCOME_NO_TABLES;
	if (entry.kind == PAGE_ENTRY_LEAF)
		return search_leaf(trial, entry.address, start, shift);
	if (shift == tables->page_shift)
		return OUTCOME_NOT_HERE;
	if (entry.kind == PAGE_ENTRY_INVALID)
		return raw & 1 ? OUTCOME_NO_TABLES : OUTCOME_NOT_HERE;
	if (raw & paging->leaf_bits)
		return OUTCOME_NO_TABLES;
	return search_table(trial,
			    (struct table){ entry.address, start, shift - stride, 1U << stride });
}

static enum outcome search_table(struct trial *trial, struct table table)
{
	size_t first =
		trial->lowest > table.start ? (trial->lowest - table.start) >> table.shift : 0;
	uint64_t entries[ENTRY_BATCH];

	for (size_t count; first < table.count; first += count) {
		count = MIN(table.count - first, ENTRY_BATCH);
		if (!spend(trial->search))
			return OUTCOME_NO_TABLES;
		/* A truncated dump may lack some tables, and yet have those of the image. */
		if (machine_read(trial->search->machine, gpa_add(table.address, 8 * first), entries,
				 8 * count))
			return OUTCOME_NOT_HERE;
		for (size_t i = 0; i < count; i++) {
			gva_t start = table.start + ((first + i) << table.shift);
			enum outcome outcome =
				entries[i] ? search_entry(trial, entries[i], start, table.shift) :
					     OUTCOME_NOT_HERE;

			if (outcome != OUTCOME_NOT_HERE)
				return outcome;
		}
	}
	return OUTCOME_NOT_HERE;
}

/* A root that starts inside its page is the end of a wider table, whose start is then unused. */
static bool is_unused(struct machine *machine, gpa_t page, uint64_t size)
{
	uint64_t entry;

	for (uint64_t at = 0; at < size; at += sizeof(entry)) {
		if (machine_read(machine, gpa_add(page, at), &entry, sizeof(entry)) || entry)
			return false;
	}
	return true;
}

static bool try_shape(struct root_search *search, gpa_t page, const struct page_tables *shape,
		      struct root_found *out)
{
	const struct arch_paging *paging = search->machine->arch->paging;
	unsigned int bits = shape->address_bits;
	unsigned int shift = bits - 1 - (bits - 1 - shape->page_shift) % (shape->page_shift - 3);
	struct trial trial = { search, out,
			       paging->image_window ?:
						      ~0ULL << (MIN(bits, WIDEST_IMAGE_BITS) - 1) };

	if (page.value % (1ULL << shape->page_shift))
		return false;
	out->tables = *shape;
	out->tables.root = gpa_add(page, shape->root.value);
	return search_table(&trial, (struct table){ out->tables.root, ~0ULL << bits, shift,
						    1U << (bits - shift) }) == OUTCOME_FOUND &&
	       is_unused(search->machine, page, shape->root.value);
}

static bool try_page(struct root_search *search, gpa_t page, struct root_found *out)
{
	const struct arch_paging *paging = search->machine->arch->paging;

	for (size_t i = 0; i < paging->shape_count; i++) {
		if (try_shape(search, page, &paging->shapes[i], out))
			return true;
	}
	return false;
}

void root_search_start(struct root_search *search, struct machine *machine, gpa_t hint)
{
	*search = (struct root_search){ machine, hint, .budget = LEAST_BUDGET };
	for (size_t i = 0; i < machine->ram_count; i++)
		search->budget += machine->ram[i].size / SMALLEST_PAGE * BUDGET_PER_PAGE;
}

bool root_search_next(struct root_search *search, struct root_found *out)
{
	const struct machine *machine = search->machine;

	out->hinted =
		!search->has_begun && search->hint.value && try_page(search, search->hint, out);
	search->has_begun = true;
	if (out->hinted)
		return true;
	while (search->range < machine->ram_count && search->budget) {
		const struct machine_ram *ram = &machine->ram[search->range];
		gpa_t page = gpa_add(ram->start, search->offset);

		search->offset += SMALLEST_PAGE;
		if (search->offset >= ram->size) {
			search->range++;
			search->offset = 0;
		}
		if (page.value != search->hint.value && try_page(search, page, out))
			return true;
	}
	return false;
}
