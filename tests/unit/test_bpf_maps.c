/* What test_bpf_differential.py cannot compare with a kernel: limits, evictions, and outlets. */
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/support/bpf_bench.h"
#include "vmm/base/error.h"
#include "vmm/bpf/outlet_writer.h"

static struct bench bench;
static size_t page;

static int clear(void **state)
{
	bench_clear(&bench);
	return 0;
}

static int put(struct bpfmap *map, uint32_t key)
{
	return bpfmap_update(map, &key, &key, BPF_ANY);
}

static bool has(struct bpfmap *map, uint32_t key)
{
	uint32_t value;

	return !bpfmap_lookup(map, &key, &value, 0) && value == key;
}

static void *map_as_tool(int descriptor, size_t size, size_t offset)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, offset);

	assert_ptr_not_equal(bytes, MAP_FAILED);
	assert_int_equal(ftruncate(descriptor, 0), -1);
	return bytes;
}

static void what_we_lack_is_refused_by_name(void **state)
{
	struct bpfmap_shape shape = { BPF_MAP_TYPE_SOCKHASH, 4, 4, 1, 0, 1, "sockets" };
	struct bpfmap *map;

	assert_int_equal(bpfmap_create(&shape, &map), -EINVAL);
	assert_int_equal(error_kind(), ERROR_UNSUPPORTED);
	assert_non_null(strstr(error_text(), "sockhash map 'sockets'"));
	shape.type = 999;
	assert_int_equal(bpfmap_create(&shape, &map), -EINVAL);
	assert_non_null(strstr(error_text(), "of type 999"));
	shape = (struct bpfmap_shape){ BPF_MAP_TYPE_PERCPU_HASH, ~0U, ~0U, ~0U, 0, ~0U, "" };
	assert_int_equal(bpfmap_create(&shape, &map), -E2BIG);
	assert_non_null(strstr(error_text(), "4096 MiB"));
}

static long peak_kib(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_maxrss;
}

static void a_large_map_takes_memory_as_it_fills(void **state)
{
	long before = peak_kib();
	struct bpfmap *map = bench_add_map(&bench, BPF_MAP_TYPE_HASH, 4, 4, 1 << 23, 0);

	for (uint32_t key = 0; key < 4; key++)
		assert_int_equal(put(map, key), 0);
	assert_in_range(peak_kib() - before, 0, 100 * 1024); /* of 256 MiB */
}

static void a_walk_sees_each_key_once_while_keys_come_and_go(void **state)
{
	struct bpfmap *map = bench_add_map(&bench, BPF_MAP_TYPE_HASH, 4, 4, 3000, 0);
	uint8_t seen[2000] = { 0 };
	uint32_t key, other = 0;

	for (key = 0; key < sizeof(seen); key++)
		assert_int_equal(put(map, key), 0);
	for (void *last = NULL; !bpfmap_next_key(map, last, &key); last = &key) {
		assert_in_range(key, 0, sizeof(seen) + 9);
		if (key < sizeof(seen))
			assert_int_equal(seen[key]++, 0);
		assert_int_equal(put(map, key), 0);
		other = sizeof(seen) + (other + 1) % 10;
		if (other != key && bpfmap_delete(map, &other))
			assert_int_equal(put(map, other), 0);
	}
	assert_null(memchr(seen, 0, sizeof(seen)));
}

static void an_lru_map_keeps_what_programs_use(void **state)
{
	struct bpfmap *map = bench_add_map(&bench, BPF_MAP_TYPE_LRU_HASH, 4, 4, 8, 0);
	unsigned int kept = 0;

	for (uint32_t key = 0; key < 100; key++) {
		assert_int_equal(put(map, key), 0);
		assert_true(has(map, key));
		assert_int_equal(BENCH_RUN(&bench, MAP(1, 0), STACK(2, -4),
					   CALL(BPF_FUNC_map_lookup_elem), EXIT),
				 0);
		assert_true(has(map, 0));
	}
	for (uint32_t key = 0; key < 100; key++)
		kept += has(map, key);
	assert_int_equal(kept, 8);
}

static void only_a_full_map_loses_a_stack(void **state)
{
	struct bpfmap *map = bench_add_map(&bench, BPF_MAP_TYPE_STACK_TRACE, 4, 24, 100, 0);
	uint64_t stack[4] = { 0, 2, 3, 4 }, back[3];
	uint32_t ids[100];

	for (stack[0] = 0; stack[0] < 100; stack[0]++)
		ids[stack[0]] = bpfmap_add_stack(map, stack, 1 + stack[0] % 4, 0);
	assert_int_equal(bpfmap_add_stack(map, stack, 4, BPF_F_REUSE_STACKID), -ENOMEM);
	for (uint64_t i = 0; i < 100; i++) {
		uint64_t expected[3] = { i, i % 4 >= 1 ? 2 : 0, i % 4 >= 2 ? 3 : 0 };

		stack[0] = i;
		assert_int_equal(bpfmap_add_stack(map, stack, 1 + i % 4, 0), ids[i]);
		assert_int_equal(bpfmap_lookup(map, &ids[i], back, 0), 0);
		assert_memory_equal(back, expected, sizeof(back));
	}
	assert_int_equal(bpfmap_delete(map, &ids[3]), 0);
	assert_int_equal(bpfmap_lookup(map, &ids[3], back, 0), -ENOENT);
	assert_int_equal(bpfmap_add_stack(map, &(uint64_t){ 400 }, 1, 0), ids[3]);
	assert_int_equal(bpfmap_lookup(map, &ids[3], back, 0), 0);
	assert_memory_equal(back, ((uint64_t[3]){ 400 }), sizeof(back));
	assert_int_equal(bpfmap_add_stack(map, stack, 0, 0), -EFAULT);
}

static void a_frozen_array_is_mapped_only_for_reading(void **state)
{
	struct bpfmap *map = bench_add_map(&bench, BPF_MAP_TYPE_ARRAY, 4, 4, 1, BPF_F_MMAPABLE);
	int memory = bpfmap_memory(map);

	assert_int_equal(bpfmap_freeze(map), 0);
	assert_int_equal(put(map, 0), -EPERM);
	assert_ptr_equal(mmap(NULL, page, PROT_WRITE, MAP_SHARED, memory, 0), MAP_FAILED);

	uint32_t *value = mmap(NULL, page, PROT_READ, MAP_SHARED, memory, 0);

	assert_ptr_not_equal(value, MAP_FAILED);
	assert_int_equal(BENCH_RUN(&bench, VARIABLE(1, 0, 0), PUT(BPF_W, 1, 0, 5), EXIT), 0);
	assert_int_equal(*value, 5);
	munmap(value, page);
}

/* Of a buffer with one page of data. Returns its type. */
static uint32_t take_perf_record(struct perf_event_mmap_page *control, void *body)
{
	const uint8_t *data = (uint8_t *)control + control->data_offset;
	struct perf_event_header header;

	assert_int_not_equal(control->data_head, control->data_tail);
	memcpy(&header, data + control->data_tail % page, sizeof(header));
	assert_int_equal(header.size % 8, 0);
	for (size_t i = sizeof(header); i < header.size; i++)
		((uint8_t *)body)[i - sizeof(header)] = data[(control->data_tail + i) % page];
	control->data_tail += header.size;
	return header.type;
}

static int64_t output_on(uint32_t cpu, int32_t number)
{
	bench.cpu = cpu;
	assert_int_equal(BENCH_RUN(&bench, PUT(BPF_W, 10, -24, number), MAP(2, 0),
				   SET_WIDE(3, BPF_F_CURRENT_CPU), STACK(4, -24), SET(5, 21),
				   CALL(BPF_FUNC_perf_event_output), EXIT),
			 0);
	return bench.result;
}

static void a_perf_buffer_wraps_and_tells_what_it_lost(void **state)
{
	struct bpfmap *map = bench_add_map(&bench, BPF_MAP_TYPE_PERF_EVENT_ARRAY, 4, 4, 2, 0);
	struct outlet *outlet = outlet_create_perf();
	struct perf_event_mmap_page *control = map_as_tool(outlet_memory(outlet), 2 * page, 0);
	uint32_t body[8] = { 0 }, sent = 0;

	assert_int_equal(outlet_size_perf(outlet, 4 * page), -EINVAL);
	assert_int_equal(outlet_size_perf(outlet, 0), -EINVAL);
	assert_int_equal(outlet_size_perf(outlet, 2 * page), 0);
	assert_int_equal(bpfmap_set_outlet(map, 1, outlet), 0);
	outlet_release(outlet);
	assert_int_equal(output_on(0, 0), -ENOENT);
	assert_int_equal(output_on(2, 0), -E2BIG);
	while (!output_on(1, sent))
		sent++;
	assert_int_equal(output_on(1, 0), -ENOSPC);
	assert_int_equal(sent, page / 40);
	for (uint32_t i = 0; i < sent; i++) {
		assert_int_equal(take_perf_record(control, body), PERF_RECORD_SAMPLE);
		assert_memory_equal(body, ((uint32_t[8]){ 28, i }), sizeof(body));
	}
	assert_false(outlet_has_records(outlet));
	assert_int_equal(output_on(1, 7), 0);
	assert_int_equal(take_perf_record(control, body), PERF_RECORD_LOST);
	assert_memory_equal(body, ((uint64_t[2]){ 0, 2 }), 16);
	assert_int_equal(take_perf_record(control, body), PERF_RECORD_SAMPLE);
	assert_int_equal(body[1], 7);
	assert_int_equal(outlet_lost(outlet), 2);

	control->data_tail += 8;
	control->data_head = control->data_offset = control->data_size = UINT64_MAX / 3;
	assert_int_equal(output_on(1, 0), -ENOSPC);
	munmap(control, 2 * page);
}

static void a_ring_buffers_record_runs_on_past_the_end(void **state)
{
	struct bpfmap *map = bench_add_map(&bench, BPF_MAP_TYPE_RINGBUF, 0, 0, page, 0);
	struct outlet *ring = bpfmap_outlet(map);
	uint64_t *tail = map_as_tool(bpfmap_memory(map), page, 0);
	uint64_t *head = map_as_tool(bpfmap_memory(map), 3 * page, page);
	size_t size = page / 3;

	for (int round = 1; round < 20; round++) {
		uint8_t *record = (uint8_t *)head + page + *tail % page;
		uint8_t *ours = memset(outlet_reserve(ring, size), round, size);

		assert_int_equal(*(uint32_t *)record, size | BPF_RINGBUF_BUSY_BIT);
		outlet_commit(ring, ours, size, false);
		assert_int_equal(*(uint32_t *)record, size);
		assert_int_equal(record[8] + record[8 + size - 1], 2 * round);
		assert_null(outlet_reserve(ring, 2 * size));
		*tail += align_up(8 + size, 8);
		assert_int_equal(*head, *tail);
	}
	assert_int_equal(outlet_lost(ring), 19);

	assert_int_equal(
		BENCH_RUN(&bench, MAP(1, 0), SET(2, 5), CALL(BPF_FUNC_ringbuf_reserve), EXIT), 0);
	assert_int_equal((uint32_t)head[(page + *tail % page) / 8], 5 | BPF_RINGBUF_DISCARD_BIT);
	*tail = *head + 8;
	assert_null(outlet_reserve(ring, 1));
	munmap(tail, page);
	munmap(head, 3 * page);
}

static void a_bell_rings_once(void **state)
{
	struct outlet *ring =
		bpfmap_outlet(bench_add_map(&bench, BPF_MAP_TYPE_RINGBUF, 0, 0, page, 0));
	char bytes[2];
	int ends[2];

	assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
	assert_false(outlet_set_bell(ring, ends[1]));
	assert_true(outlet_set_bell(ring, ends[1]));
	for (int i = 0; i < 2; i++)
		outlet_commit(ring, outlet_reserve(ring, 1), 1, false);
	assert_int_equal(read(ends[0], bytes, sizeof(bytes)), 1);
	assert_false(outlet_set_bell(ring, -1));
	close(ends[0]);
	close(ends[1]);
}

#define TEST(name) cmocka_unit_test_teardown(name, clear)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(what_we_lack_is_refused_by_name),
		TEST(a_large_map_takes_memory_as_it_fills),
		TEST(a_walk_sees_each_key_once_while_keys_come_and_go),
		TEST(an_lru_map_keeps_what_programs_use),
		TEST(only_a_full_map_loses_a_stack),
		TEST(a_frozen_array_is_mapped_only_for_reading),
		TEST(a_perf_buffer_wraps_and_tells_what_it_lost),
		TEST(a_ring_buffers_record_runs_on_past_the_end),
		TEST(a_bell_rings_once),
	};

	page = getpagesize();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
