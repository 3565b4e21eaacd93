/*
 * What the interpreter does in place of a verifier. What valid programs compute is compared with a
 * real kernel, by test_bpf_differential.py.
 */
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "tests/support/bpf_bench.h"
#include "vmm/base/error.h"

static struct bench bench;

static int clear(void **state)
{
	bench_clear(&bench);
	return 0;
}

#define assert_gives(expected, ...)                         \
	do {                                                \
		if (BENCH_RUN(&bench, __VA_ARGS__))         \
			fail_msg("%s", error_text());       \
		assert_int_equal(bench.result, (expected)); \
	} while (0)

#define assert_ends(outcome, words, ...)                                   \
	do {                                                               \
		assert_int_equal(BENCH_RUN(&bench, __VA_ARGS__), outcome); \
		if (!strstr(error_text(), words))                          \
			fail_msg("%s", error_text());                      \
	} while (0)

#define assert_fails(words, ...) assert_ends(1, words, __VA_ARGS__)

/* Leaves the value's pointer in r0. */
#define LOOKUP(map, key) \
	PUT(BPF_W, 10, -4, key), MAP(1, map), STACK(2, -4), CALL(BPF_FUNC_map_lookup_elem)

static void malformed_programs_are_not_loaded(void **state)
{
	bench_add_map(&bench, BPF_MAP_TYPE_ARRAY, 4, 8, 1, 0);
	bench_add_map(&bench, BPF_MAP_TYPE_HASH, 4, 8, 1, 0);
	assert_int_equal(bench_run(&bench, NULL, 0), -E2BIG);
	assert_ends(-EINVAL, "last instruction", SET(0, 0));
	assert_ends(-EINVAL, "instruction 1: the opcode", SET(0, 0), SET(10, 0), EXIT);
	assert_ends(-EINVAL, "opcode", COPY(0, 11), EXIT);
	assert_ends(-EINVAL, "opcode", ATOMIC(BPF_DW, BPF_XCHG, 10, -8, 10), EXIT);
	assert_ends(-EINVAL, "opcode 0x20", INSN(BPF_LD | BPF_ABS, 0, 0, 0, 0), EXIT);
	assert_ends(-EINVAL, "no instruction", JUMP(BPF_JA, 0, 0, 1), EXIT);
	assert_ends(-EINVAL, "no instruction", JUMP(BPF_JEQ, 0, 0, -2), EXIT);
	assert_ends(-EINVAL, "no instruction", JUMP(BPF_JA, 0, 0, 1), SET_WIDE(0, 1), EXIT);
	assert_ends(-EINVAL, "no instruction", CALL_LOCAL(INT32_MIN), EXIT);
	assert_ends(-EINVAL, "no instruction", FUNCTION(1, 0), EXIT);
	assert_ends(-EINVAL, "second half", EXIT, INSN(BPF_LD | BPF_DW, 0, 0, 0, 0));
	assert_ends(-EBADF, "descriptor 2", MAP(1, 0), MAP(1, 2), EXIT);
	assert_ends(-EINVAL, "offset 8", VARIABLE(1, 0, 8), EXIT);
	assert_ends(-EINVAL, "hash map 'm'", VARIABLE(1, 1, 0), EXIT);
	assert_ends(-ENOENT, "BTF id 8", WIDE(1, BPF_PSEUDO_BTF_ID, 8, 0), EXIT);
}

static void a_call_that_cannot_be_made_fails_only_when_it_is_reached(void **state)
{
	assert_gives(5, SET(0, 5), EXIT, CALL(999), CALL(0xbad2310), CALL_KERNEL(8), EXIT);
	assert_fails("instruction 1: no helper 999", SET(0, 0), CALL(999), EXIT);
	assert_fails("member that the guest's kernel lacks", CALL(0xbad2310), EXIT);
	assert_fails("map that the tool has not made", CALL(2001000003), EXIT);
	assert_fails("function that the guest's kernel lacks", CALL(2002000001), EXIT);
	assert_fails("BTF id 8", CALL_KERNEL(8), EXIT);
	assert_int_equal(BENCH_RUN(&bench, CALL_LOCAL(1), EXIT, CALL(999), EXIT), 1);
	assert_string_equal(error_text(), "instruction 2: no helper 999");
}

static void other_addresses_are_the_guests_and_only_read(void **state)
{
	uint64_t secret = 42;

	assert_gives('g', WIDE(1, BPF_PSEUDO_BTF_ID, BENCH_KNOWN_ID, 0), LOAD(BPF_B, 0, 1, 2),
		     EXIT);
	assert_gives(0, SET_WIDE(1, (uintptr_t)&secret), LOAD(BPF_DW, 0, 1, 0), EXIT);
	assert_fails("not the program's own", SET_WIDE(1, (uintptr_t)&secret), PUT(BPF_B, 1, 0, 0),
		     EXIT);
	assert_fails("not the program's own", SET_WIDE(1, BENCH_GUEST_ADDRESS),
		     ATOMIC(BPF_DW, BPF_ADD, 1, 0, 1), EXIT);
	assert_int_equal(secret, 42);
}

static void no_tagged_address_of_a_guest_passes_for_ours(void **state)
{
	assert_int_equal(BENCH_RUN(&bench, COPY(0, 10), EXIT), 0);
	assert_true(execution_owns(bench.result));
	/* On arm64 these bits are all equal, and on the others bits 56 and 63 are. */
	assert_in_range(bench.result >> 52 & 15, 1, 14);
	assert_int_not_equal(bench.result >> 63, bench.result >> 56 & 1);
	for (unsigned int bit = 52; bit < 64; bit++)
		assert_false(execution_owns(bench.result ^ 1ULL << bit));
}

static void a_frame_is_clean_and_has_its_bounds(void **state)
{
	assert_gives(0, PUT(BPF_DW, 10, -512, -1), PUT(BPF_DW, 10, -8, -1), EXIT);
	assert_gives(0, LOAD(BPF_DW, 0, 10, -512), LOAD(BPF_DW, 1, 10, -8), ALU_BY(BPF_OR, 0, 1),
		     EXIT);
	assert_fails("offset 505 of a stack frame", LOAD(BPF_DW, 0, 10, -7), EXIT);
	assert_fails("cannot write", PUT(BPF_B, 10, -513, 0), EXIT);
	assert_fails("not aligned", ATOMIC(BPF_DW, BPF_ADD, 10, -12, 1), EXIT);
	assert_fails("instruction 1: cannot read", CALL_LOCAL(2), LOAD(BPF_B, 0, 0, -1), EXIT,
		     COPY(0, 10), EXIT);
}

static void the_context_is_read_only_and_partly_hidden(void **state)
{
	bench_add_map(&bench, BPF_MAP_TYPE_RINGBUF, 0, 0, 1 << 16, 0);
	bench.context[1] = 11;
	bench.context[3] = 33;
	assert_gives(11, LOAD(BPF_DW, 0, 1, 8), EXIT);
	assert_gives(33, LOAD(BPF_DW, 0, 1, 24), EXIT);
	assert_fails("hidden", LOAD(BPF_DW, 0, 1, 9), EXIT);
	assert_fails("hidden", LOAD(BPF_B, 0, 1, 23), EXIT);
	assert_fails("of the context, which has 32", LOAD(BPF_B, 0, 1, 32), EXIT);
	assert_fails("cannot read", LOAD(BPF_B, 0, 1, -1), EXIT);
	assert_fails("read-only", PUT(BPF_B, 1, 0, 0), EXIT);
	assert_gives(0, COPY(2, 1), MAP(1, 0), SET(3, 16), CALL(BPF_FUNC_ringbuf_output), EXIT);
	assert_fails("hidden", COPY(2, 1), MAP(1, 0), SET(3, 32), CALL(BPF_FUNC_ringbuf_output),
		     EXIT);
}

static void a_value_has_its_bounds_and_rights(void **state)
{
	bench_add_map(&bench, BPF_MAP_TYPE_ARRAY, 4, 12, 4, 0);
	bench_add_map(&bench, BPF_MAP_TYPE_ARRAY, 4, 8, 1, BPF_F_RDONLY_PROG);
	bench_add_map(&bench, BPF_MAP_TYPE_QUEUE, 0, 8, 1, 0);
	assert_gives(9, LOOKUP(0, 1), PUT(BPF_W, 0, 8, 9), LOAD(BPF_W, 0, 0, 8), EXIT);
	assert_fails("offset 9 of a map's value", LOOKUP(0, 1), PUT(BPF_W, 0, 9, 9), EXIT);
	assert_fails("offset 16 of a map's value", LOOKUP(0, 1), LOAD(BPF_B, 0, 0, 16), EXIT);
	assert_fails("of a map's value", LOOKUP(0, 1), LOAD(BPF_B, 0, 0, -8), EXIT);
	assert_fails("read-only", VARIABLE(1, 1, 0), PUT(BPF_B, 1, 0, 1), EXIT);
	assert_fails("read-only", MAP(1, 1), STACK(2, -8), COPY(3, 2),
		     CALL(BPF_FUNC_map_update_elem), EXIT);
	assert_fails("does not work on the queue map", LOOKUP(2, 0), EXIT);
	assert_fails("is no map", CALL(BPF_FUNC_map_lookup_elem), EXIT);
	assert_fails("not the program's own", MAP(1, 0), LOAD(BPF_B, 0, 1, 0), EXIT);
}

static void a_helper_takes_its_input_from_the_guest_too(void **state)
{
	struct bpfmap *map = bench_add_map(&bench, BPF_MAP_TYPE_HASH, 7, 1, 4, 0);
	char value;

	assert_gives(0, MAP(1, 0), SET_WIDE(2, BENCH_GUEST_ADDRESS), COPY(3, 2),
		     CALL(BPF_FUNC_map_update_elem), EXIT);
	assert_int_equal(bpfmap_lookup(map, "a guest", &value, 0), 0);
	assert_int_equal(value, 'a');
	assert_fails("in the guest", MAP(1, 0), SET(2, 64), CALL(BPF_FUNC_map_lookup_elem), EXIT);
}

static void a_value_outlasts_its_key(void **state)
{
	struct bpfmap *map = bench_add_map(&bench, BPF_MAP_TYPE_HASH, 4, 8, 4, 0);

	assert_int_equal(bpfmap_update(map, &(uint32_t){ 1 }, &(uint64_t){ 77 }, 0), 0);
	assert_gives(77, LOOKUP(0, 1), COPY(6, 0), MAP(1, 0), STACK(2, -4),
		     CALL(BPF_FUNC_map_delete_elem), LOAD(BPF_DW, 0, 6, 0), EXIT);
	assert_gives(0, LOOKUP(0, 1), EXIT);
}

static void time_and_depth_are_bounded(void **state)
{
	assert_fails("runs too long", JUMP(BPF_JA, 0, 0, -1));
	assert_fails("runs too long", SET(1, PROGRAM_MOST_STEPS - 20000), CALL(BENCH_HELPER_SPEND),
		     SET(1, 10000), FUNCTION(2, 3), CALL(BPF_FUNC_loop), EXIT, EXIT);
	/* may_goto does not end a loop quietly. */
	assert_fails("runs too long", SET(1, PROGRAM_MOST_STEPS - 20000), CALL(BENCH_HELPER_SPEND),
		     JUMP(0xe0, 0, 0, 1), JUMP(BPF_JA, 0, 0, -2), EXIT);
	assert_fails("deeper than 8", CALL_LOCAL(-1), EXIT);
	assert_fails("deeper than 8", SET(1, 1), FUNCTION(2, -2), CALL(BPF_FUNC_loop), EXIT);
	assert_fails("is no function", SET(1, 1), FUNCTION(2, -2), ALU(BPF_ADD, 2, 2),
		     CALL(BPF_FUNC_loop), EXIT);
}

static void a_callback_sees_each_key_of_a_full_map_once(void **state)
{
	const uint32_t keys = 4096;
	struct bpfmap *map = bench_add_map(&bench, BPF_MAP_TYPE_HASH, 4, 8, keys, 0);

	for (uint32_t key = 0; key < keys; key++)
		assert_int_equal(bpfmap_update(map, &key, &(uint64_t){ 2ULL * key }, 0), 0);
	assert_gives(keys, MAP(1, 0), CALL_KERNEL(BENCH_KNOWN_ID), EXIT);
	/* It adds up keys and values, and deletes them. */
	assert_gives(3 * keys * (keys - 1) / 2, MAP(1, 0), FUNCTION(2, 6), STACK(3, -8),
		     CALL(BPF_FUNC_for_each_map_elem), LOAD(BPF_DW, 0, 10, -8), EXIT,
		     LOAD(BPF_W, 6, 2, 0), LOAD(BPF_DW, 7, 3, 0), ALU_BY(BPF_ADD, 6, 7),
		     ATOMIC(BPF_DW, BPF_ADD, 4, 0, 6), CALL(BPF_FUNC_map_delete_elem), EXIT);
	assert_gives(0, MAP(1, 0), CALL_KERNEL(BENCH_KNOWN_ID), EXIT);
}

static void a_callbacks_key_is_only_lent(void **state)
{
	bench_add_map(&bench, BPF_MAP_TYPE_ARRAY, 4, 8, 1, 0);
	assert_fails("key, which is read-only", MAP(1, 0), FUNCTION(2, 3),
		     CALL(BPF_FUNC_for_each_map_elem), EXIT, PUT(BPF_W, 2, 0, 0), EXIT);
	assert_fails("instruction 8: cannot read", MAP(1, 0), FUNCTION(2, 7), STACK(3, -8),
		     CALL(BPF_FUNC_for_each_map_elem), LOAD(BPF_DW, 1, 10, -8),
		     LOAD(BPF_W, 0, 1, 0), EXIT, STORE(BPF_DW, 4, 0, 2), EXIT);
}

#define RESERVE(size) MAP(1, 0), SET(2, size), SET(3, 0), CALL(BPF_FUNC_ringbuf_reserve)

static void a_record_is_the_programs_until_it_is_committed(void **state)
{
	bench_add_map(&bench, BPF_MAP_TYPE_RINGBUF, 0, 0, 1 << 16, 0);
	assert_fails("record, which has 5", RESERVE(5), PUT(BPF_H, 0, 4, 0), EXIT);
	assert_fails("cannot write", RESERVE(5), PUT(BPF_W, 0, -8, 0), EXIT);
	assert_fails("not the program's own", RESERVE(5), COPY(6, 0), COPY(1, 0),
		     CALL(BPF_FUNC_ringbuf_submit), PUT(BPF_B, 6, 0, 0), EXIT);
	assert_fails("no reserved record", RESERVE(5), COPY(6, 0), COPY(1, 0),
		     CALL(BPF_FUNC_ringbuf_submit), COPY(1, 6), CALL(BPF_FUNC_ringbuf_discard),
		     EXIT);
	assert_fails("at most 8 records", RESERVE(5), JUMP(BPF_JA, 0, 0, -6));
	assert_gives(0, RESERVE(-1), EXIT);
}

struct rival {
	uint64_t *counter;
	uint64_t added;
	bool stops;
};

static void *keep_adding(void *context)
{
	struct rival *rival = context;

	for (; !__atomic_load_n(&rival->stops, __ATOMIC_RELAXED); rival->added++)
		__atomic_fetch_add(rival->counter, 1, __ATOMIC_RELAXED);
	return NULL;
}

static void an_atomic_add_loses_none_of_the_tools(void **state)
{
	struct bpfmap *map = bench_add_map(&bench, BPF_MAP_TYPE_ARRAY, 4, 8, 1, BPF_F_MMAPABLE);
	struct rival rival = { .counter = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED,
					       bpfmap_memory(map), 0) };
	const uint64_t runs = 200, adds = 1000;
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, keep_adding, &rival), 0);
	for (uint64_t i = 0; i < runs; i++)
		assert_gives(adds, VARIABLE(1, 0, 0), SET(2, 1), ATOMIC(BPF_DW, BPF_ADD, 1, 0, 2),
			     ALU(BPF_ADD, 0, 1), JUMP(BPF_JLT, 0, adds, -3), EXIT);
	__atomic_store_n(&rival.stops, true, __ATOMIC_RELAXED);
	pthread_join(thread, NULL);
	assert_int_equal(*rival.counter, rival.added + runs * adds);
	munmap(rival.counter, 8);
}

#define TEST(name) cmocka_unit_test_teardown(name, clear)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(malformed_programs_are_not_loaded),
		TEST(a_call_that_cannot_be_made_fails_only_when_it_is_reached),
		TEST(other_addresses_are_the_guests_and_only_read),
		TEST(no_tagged_address_of_a_guest_passes_for_ours),
		TEST(a_frame_is_clean_and_has_its_bounds),
		TEST(the_context_is_read_only_and_partly_hidden),
		TEST(a_value_has_its_bounds_and_rights),
		TEST(a_helper_takes_its_input_from_the_guest_too),
		TEST(a_value_outlasts_its_key),
		TEST(time_and_depth_are_bounded),
		TEST(a_callback_sees_each_key_of_a_full_map_once),
		TEST(a_callbacks_key_is_only_lent),
		TEST(a_record_is_the_programs_until_it_is_committed),
		TEST(an_atomic_add_loses_none_of_the_tools),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
