/* Reads of this very process, whose every word holds the number of the present moment. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "vmm/machine/qemu/read_ahead.h"

#define WORDS 80
#define STEP_NS (2 * NS_PER_US)

static struct read_ahead ahead;
static uint64_t *memory, moment;

/* At one address in every run, so that the same guesses share a slot. */
static int map_memory(void **state)
{
	memory = mmap((void *)0x20000000, WORDS * sizeof(*memory), PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	return memory == MAP_FAILED;
}

static int start(void **state)
{
	ahead = (struct read_ahead){ .pid = getpid() };
	return 0;
}

/* Returns the moment that the value is from. */
static uint64_t look(size_t word)
{
	uint64_t value;

	moment++;
	for (size_t i = 0; i < WORDS; i++)
		memory[i] = moment * WORDS + i;
	if (!read_ahead_get(&ahead, (uintptr_t)&memory[word], &value, sizeof(value),
			    moment * STEP_NS))
		value = memory[word];
	assert_int_equal(value % WORDS, word);
	return value / WORDS;
}

static size_t system_calls_for(const size_t *words, size_t count)
{
	size_t calls = 0;

	for (size_t i = 0; i < count; i++) {
		uint64_t from = look(words[i]);

		calls += from == moment;
	}
	read_ahead_end_hit(&ahead);
	return calls;
}

static void a_path_that_was_taken_twice_takes_one_call(void **state)
{
	static const size_t path[] = { 0, 0, 1, 7, 3, 9, 7, 9, 20, 0 };

	assert_int_equal(system_calls_for(path, ARRAY_SIZE(path)), ARRAY_SIZE(path));
	assert_int_equal(system_calls_for(path, ARRAY_SIZE(path)), ARRAY_SIZE(path));
	assert_int_equal(system_calls_for(path, ARRAY_SIZE(path)), 1);
}

static void paths_that_take_turns_take_a_call_from_where_they_part(void **state)
{
	static const size_t paths[][6] = { { 0, 1, 2, 3, 4, 5 }, { 0, 1, 12, 13, 14, 15 } };

	for (size_t turn = 0; turn < 8; turn++) {
		size_t calls = system_calls_for(paths[turn % 2], ARRAY_SIZE(paths[0]));

		if (turn >= 4)
			assert_int_equal(calls, 2);
	}
}

static void values_are_never_out_of_order_nor_from_before_a_write_or_the_hit(void **state)
{
	unsigned int seed = 1;
	size_t early = 0;

	for (int hit = 0; hit < 3000; hit++) {
		size_t stride = 1 + rand_r(&seed) % 3, count = rand_r(&seed) % 150;
		uint64_t oldest = moment + 1;

		for (size_t i = 0; i < count; i++) {
			int chance = rand_r(&seed) % 100;

			if (!chance) {
				read_ahead_drop(&ahead);
				oldest = moment + 1;
			}

			uint64_t from =
				look((chance == 1 ? (size_t)rand_r(&seed) : i * stride) % WORDS);

			assert_in_range(from, oldest, moment);
			assert_true((moment - from) * STEP_NS <= READ_AHEAD_NS);
			early += from < moment;
			oldest = from;
		}
		read_ahead_end_hit(&ahead);
	}
	assert_true(early > 100000);
}

static void without_the_right_to_batch_all_is_left_to_the_caller(void **state)
{
	static const size_t path[] = { 0, 1, 2 };

	ahead.pid = -1;
	for (int turn = 0; turn < 4; turn++)
		assert_int_equal(system_calls_for(path, ARRAY_SIZE(path)), ARRAY_SIZE(path));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(a_path_that_was_taken_twice_takes_one_call, start),
		cmocka_unit_test_setup(paths_that_take_turns_take_a_call_from_where_they_part,
				       start),
		cmocka_unit_test_setup(
			values_are_never_out_of_order_nor_from_before_a_write_or_the_hit, start),
		cmocka_unit_test_setup(without_the_right_to_batch_all_is_left_to_the_caller, start),
	};

	return cmocka_run_group_tests(tests, map_memory, NULL);
}
