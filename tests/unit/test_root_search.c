/* The search for a kernel's own page tables, on arm64 tables of every shape that Linux builds. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/linux/root_search.h"

#define RAM_START 0x40000000ULL
#define RAM_SIZE (8 * MIB)
#define IMAGE (RAM_START + 2 * MIB)
#define TEXT_SIZE MIB
#define ROOT (IMAGE + 3 * MIB / 2)
#define FIRST_TABLE (RAM_START + 6 * MIB)

#define TABLE 3ULL
#define CODE (3ULL | 1ULL << 54)
#define DATA (CODE | 1ULL << 53)

static uint64_t memory[RAM_SIZE / 8];
static uint64_t next_table;

static void *map(struct machine *machine, gpa_t address, size_t size)
{
	uint64_t offset = address.value - RAM_START;

	return offset < RAM_SIZE && size <= RAM_SIZE - offset ? (char *)memory + offset : NULL;
}

static const struct machine_ops ops = { .map = map };
static const struct machine_ram ram = { { RAM_START }, RAM_SIZE };
static struct machine machine = { &ops, &arch_arm64, .ram = &ram, .ram_count = 1 };

/* `bits` is what the kernel was built for. */
static void map_page(unsigned int page_shift, unsigned int bits, gva_t address, uint64_t entry)
{
	uint64_t table = ROOT, page = 1ULL << page_shift;
	unsigned int stride = page_shift - 3;
	uint64_t number = bits_field(address, bits - 1, page_shift);

	for (unsigned int level = (bits - page_shift - 1) / stride;; level--) {
		uint64_t *slot = &memory[(table - RAM_START) / 8 +
					 (number >> level * stride) % (1U << stride)];

		if (!level) {
			*slot = entry;
			return;
		}
		if (!*slot)
			*slot = (next_table += page) | TABLE;
		table = align_down(*slot, page);
	}
}

/* Returns the address of the image. The CPU may translate fewer bits than the kernel could. */
static gva_t build(unsigned int page_shift, unsigned int bits, unsigned int cpu_bits)
{
	gva_t image = (~0ULL << (MIN(cpu_bits, 48) - 2)) + 6 * MIB, linear = ~0ULL << cpu_bits;

	memset(memory, 0, sizeof(memory));
	next_table = FIRST_TABLE;
	for (uint64_t at = 0; at < 2 * MIB; at += 1ULL << page_shift) {
		map_page(page_shift, bits, image + at,
			 (IMAGE + at) | (at < TEXT_SIZE ? CODE : DATA));
		map_page(page_shift, bits, linear + at, (IMAGE + at) | DATA);
	}
	return image;
}

static void assert_found(unsigned int page_shift, unsigned int bits, unsigned int cpu_bits)
{
	gva_t image = build(page_shift, bits, cpu_bits);
	struct page_tables tables[PAGING_MAX_CANDIDATES];
	struct vcpu_registers registers = { 0 };
	struct page_mapping mapping;
	struct root_search search;
	struct root_found found;

	root_search_start(&search, &machine, GPA(0));
	assert_true(root_search_next(&search, &found));
	assert_int_equal(found.code, image);
	assert_int_equal(found.tables.page_shift, page_shift);
	assert_int_equal(found.tables.address_bits, cpu_bits);
	paging_arm64.activate(&found.tables, &registers);
	assert_true(paging_arm64.candidates(&registers, tables));
	assert_true(tables_walk(&machine, tables, ~0ULL << cpu_bits, &mapping));
	assert_int_equal(mapping.address.value, IMAGE);
	assert_false(root_search_next(&search, &found));
}

static void every_shape_is_told_apart(void **state)
{
	static const uint8_t shapes[][2] = { { 12, 39 }, { 12, 48 }, { 12, 52 }, { 14, 36 },
					     { 14, 47 }, { 14, 48 }, { 14, 52 }, { 16, 42 },
					     { 16, 48 }, { 16, 52 } };

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		assert_found(shapes[i][0], shapes[i][1], shapes[i][1]);
	assert_found(16, 52, 48);
}

static void a_hint_is_tried_first_and_once(void **state)
{
	struct root_search search;
	struct root_found found;

	build(12, 48, 48);
	root_search_start(&search, &machine, GPA(ROOT));
	assert_true(root_search_next(&search, &found) && found.hinted);
	assert_false(root_search_next(&search, &found));
	root_search_start(&search, &machine, GPA(IMAGE));
	assert_true(root_search_next(&search, &found) && !found.hinted);
}

static void tables_that_lead_to_themselves_end_the_search(void **state)
{
	struct root_search search;
	struct root_found found;

	for (size_t i = 0; i < ARRAY_SIZE(memory); i++)
		memory[i] = ROOT | TABLE;
	root_search_start(&search, &machine, GPA(0));
	assert_false(root_search_next(&search, &found));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_shape_is_told_apart),
		cmocka_unit_test(a_hint_is_tried_first_and_once),
		cmocka_unit_test(tables_that_lead_to_themselves_end_the_search),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
