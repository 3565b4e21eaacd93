/* The hash index and the map, against plain arrays. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/base/map.h"

#define KEYS 3000

static void a_chain_gives_the_latest_item_first(void **state)
{
	struct hash_index index = { 0 };
	uint32_t expected = 100;

	assert_int_equal(hash_index_first(&index, 7), HASH_NONE);
	assert_int_equal(hash_index_reset(&index, 100), 0);
	for (uint32_t item = 0; item < 100; item++)
		hash_index_add(&index, 7 + item % 2, item);
	assert_int_equal(hash_index_reset(&index, SIZE_MAX), -1);
	hash_index_for_each(item, &index, 7) {
		expected -= 2;
		assert_int_equal(item, expected);
	}
	assert_int_equal(expected, 0);
	hash_index_clear(&index);
	assert_int_equal(hash_index_first(&index, 7), HASH_NONE);
	hash_index_free(&index);
}

/* Kernel stacks and functions differ only in some of their middle bits. */
static void aligned_addresses_spread_over_the_chains(void **state)
{
	for (unsigned int shift = 0; shift <= 21; shift++) {
		uint16_t lengths[4096] = { 0 };
		size_t steps = 0;

		for (uint64_t i = 0; i < ARRAY_SIZE(lengths); i++)
			steps += ++lengths[hash_word(0xffff800080000000 + (i << shift)) %
					   ARRAY_SIZE(lengths)];
		assert_in_range(steps, 0, 2 * ARRAY_SIZE(lengths));
	}
}

/* Keys of 0 to 29 bytes. Those below 30 differ only in their length. */
static size_t key_of(size_t number, uint8_t key[32])
{
	size_t size = number % 30;

	memset(key, 0, 32);
	if (number >= 30) {
		size += !size;
		key[size - 1] = number / 30 + (number % 30 ? 0 : 128);
	}
	return size;
}

static bool is_odd(void *value)
{
	return *(size_t *)value % 2;
}

static void values_stay_in_place_and_in_order(void **state)
{
	struct map map = { .value_size = sizeof(size_t) };
	size_t *values[KEYS];
	uint8_t key[32];

	for (size_t i = 0; i < KEYS; i++) {
		size_t size = key_of(i, key);

		assert_null(map_find(&map, key, size));
		values[i] = map_get(&map, key, size);
		assert_int_equal(*values[i], 0);
		*values[i] = i;
	}
	map_sweep(&map, is_odd);
	assert_int_equal(map.entries.count, KEYS / 2);
	for (size_t i = 0; i < KEYS; i++) {
		size_t size = key_of(i, key);

		assert_ptr_equal(map_find(&map, key, size), i % 2 ? NULL : values[i]);
		if (i % 2)
			continue;
		assert_ptr_equal(map_get(&map, key, size), values[i]);
		assert_ptr_equal(map_value(&map, i / 2), values[i]);
		assert_int_equal(*values[i], i);
		assert_memory_equal(map_key(&map, values[i]), key, size);
	}
	map_sweep(&map, NULL);
	assert_int_equal(map.bytes, 0);
	assert_null(map_find(&map, "", 0));
	map_free(&map);
	assert_non_null(map_get(&map, "again", 5));
	map_free(&map);
}

static void each_map_has_its_own_seed(void **state)
{
	struct map first = { 0 }, second = { 0 };

	assert_non_null(map_get(&first, "key", 3));
	assert_non_null(map_get(&second, "key", 3));
	assert_int_not_equal(hash_bytes(first.seed, "key", 3), hash_bytes(second.seed, "key", 3));
	map_free(&first);
	map_free(&second);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_chain_gives_the_latest_item_first),
		cmocka_unit_test(aligned_addresses_spread_over_the_chains),
		cmocka_unit_test(values_stay_in_place_and_in_order),
		cmocka_unit_test(each_map_has_its_own_seed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
