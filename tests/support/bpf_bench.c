#include "tests/support/bpf_bench.h"

#include "vmm/base/error.h"

struct bpfmap *bench_add_map(struct bench *bench, uint32_t type, uint32_t key_size,
			     uint32_t value_size, uint32_t max_entries, uint32_t flags)
{
	struct bpfmap_shape shape = { type,  key_size,	 value_size, max_entries,
				      flags, BENCH_CPUS, "m" };

	if (bench->map_count == ARRAY_SIZE(bench->maps) ||
	    bpfmap_create(&shape, &bench->maps[bench->map_count]))
		abort();
	return bench->maps[bench->map_count++];
}

void bench_clear(struct bench *bench)
{
	for (size_t i = 0; i < bench->map_count; i++)
		bpfmap_release(bench->maps[i]);
	*bench = (struct bench){ 0 };
}

static struct bpfmap *find_map(void *context, int descriptor)
{
	struct bench *bench = context;

	return (size_t)descriptor < bench->map_count ? bench->maps[descriptor] : NULL;
}

static uint64_t find_address(void *context, uint32_t btf_id, int btf_descriptor)
{
	return btf_id == BENCH_KNOWN_ID ? BENCH_GUEST_ADDRESS : 0;
}

static uint32_t find_kfunc(void *context, uint32_t btf_id)
{
	return btf_id == BENCH_KNOWN_ID ? HELPER_MAP_SUM_ELEM_COUNT : 0;
}

static int spend(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	return execution_spend(execution, arguments[0]);
}

static helper_function *find_helper(uint32_t number)
{
	helper_function *helper = number == BENCH_HELPER_SPEND ? spend : helper_of_maps(number);

	if (!helper)
		error_set("no helper %u", number);
	return helper;
}

static bool read_guest(void *host, uint64_t address, void *to, size_t size)
{
	static const char memory[] = BENCH_GUEST_TEXT;
	uint64_t at = address - BENCH_GUEST_ADDRESS;

	/* A read that fails may have got part of the way. */
	memset(to, 0xee, size);
	if (at > sizeof(memory) || size > sizeof(memory) - at)
		return false;
	memcpy(to, memory + at, size);
	return true;
}

int bench_run(struct bench *bench, const struct bpf_insn *instructions, size_t count)
{
	const struct program_names names = { bench, find_map, find_address, find_kfunc };
	const struct surroundings surroundings = { .helper = find_helper,
						   .read_guest = read_guest,
						   .context = bench->context,
						   .context_size = sizeof(bench->context),
						   .hidden_at = 2 * sizeof(uint64_t),
						   .hidden_size = sizeof(uint64_t),
						   .hidden_because = "that word is hidden",
						   .cpu = bench->cpu };
	struct program *program;
	int result = program_load(instructions, count, &names, &program);

	if (result)
		return result;
	result = program_run(program, &surroundings, &bench->result) ? 1 : 0;
	program_free(program);
	return result;
}
