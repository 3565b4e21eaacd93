/*
 * Programs that no verifier has seen, with maps of each kind. Every 8 bytes are an instruction as
 * it is, or choose one that is likely to load, or a helper's call with arguments that may suit it.
 */
#include <assert.h>
#include <unistd.h>

#include "tests/support/bpf_bench.h"
#include "vmm/bpf/outlet.h"

#define MOST_PIECES 64
#define STEPS_LEFT 3000 /* so that an endless loop takes little of our time */
#define ENTRIES 3

enum {
	GLOBALS,
	CONSTANTS,
	RING,
	PERF_ARRAY,
	FIRST_HASH
};

static struct bench bench;
static struct bpf_insn code[16 * (MOST_PIECES + 2)];
static size_t length;

static void append(const struct bpf_insn *instructions, size_t size)
{
	memcpy(&code[length], instructions, size);
	length += size / sizeof(*instructions);
}

#define EMIT(...) \
	append((struct bpf_insn[]){ __VA_ARGS__ }, sizeof((struct bpf_insn[]){ __VA_ARGS__ }))

static void make_maps(void)
{
	struct outlet *outlet = outlet_create_perf();

	bench_add_map(&bench, BPF_MAP_TYPE_ARRAY, 4, 61, 1, 0);
	bench_add_map(&bench, BPF_MAP_TYPE_ARRAY, 4, 16, 1, BPF_F_RDONLY_PROG);
	bench_add_map(&bench, BPF_MAP_TYPE_RINGBUF, 0, 0, getpagesize(), 0);
	bench_add_map(&bench, BPF_MAP_TYPE_PERF_EVENT_ARRAY, 4, 4, 2, 0);
	bench_add_map(&bench, BPF_MAP_TYPE_HASH, 3, 8, ENTRIES, 0);
	bench_add_map(&bench, BPF_MAP_TYPE_PERCPU_HASH, 8, 12, ENTRIES, 0);
	bench_add_map(&bench, BPF_MAP_TYPE_LRU_HASH, 4, 16, ENTRIES, 0);
	bench_add_map(&bench, BPF_MAP_TYPE_LRU_PERCPU_HASH, 1, 1, ENTRIES, 0);
	bench_add_map(&bench, BPF_MAP_TYPE_PERCPU_ARRAY, 4, 8, ENTRIES, 0);
	bench_add_map(&bench, BPF_MAP_TYPE_QUEUE, 0, 8, ENTRIES, 0);
	bench_add_map(&bench, BPF_MAP_TYPE_STACK, 0, 5, ENTRIES, 0);
	bench_add_map(&bench, BPF_MAP_TYPE_STACK_TRACE, 4, 16, ENTRIES, 0);
	if (outlet_size_perf(outlet, 2 * getpagesize()) ||
	    bpfmap_set_outlet(bench.maps[PERF_ARRAY], 0, outlet))
		abort();
	outlet_release(outlet);
}

static void emit_argument(unsigned int target, uint8_t choice)
{
	unsigned int number = choice >> 3;

	switch (choice & 7) {
	case 0:
		return EMIT(SET(target, number));
	case 1:
		return EMIT(MAP(target, number % bench.map_count));
	case 2:
		return EMIT(STACK(target, -4 * (int)number));
	case 3:
		return EMIT(COPY(target, number % 11));
	case 4:
		return EMIT(VARIABLE(target, number & 1, number >> 1));
	case 5:
		return EMIT(FUNCTION(target, -(int)length - 1), ALU(BPF_ADD, target, 4 * number));
	case 6:
		return EMIT(SET_WIDE(target, BENCH_GUEST_ADDRESS + number));
	default:
		return EMIT(SET_WIDE(target, (4ULL << 2 * number) - 1));
	}
}

static void emit_call(const uint8_t *piece)
{
	uint32_t helper = piece[1];

	while (helper <= UINT8_MAX && !helper_of_maps(helper))
		helper++;
	for (unsigned int i = 1; i <= 5; i++)
		emit_argument(i, piece[1 + i]);
	EMIT(helper > UINT8_MAX ? CALL_KERNEL(BENCH_KNOWN_ID) : CALL(helper),
	     COPY(piece[7] % 10, 0));
}

static void emit_piece(const uint8_t *piece)
{
	struct bpf_insn raw;

	memcpy(&raw, piece, sizeof(raw));
	/* The class of wide loads has many opcodes to spare. */
	if (BPF_CLASS(raw.code) == BPF_LD && raw.code > 0x20)
		emit_call(piece);
	else if (BPF_CLASS(raw.code) == BPF_LD && raw.code != (BPF_LD | BPF_DW) && raw.code)
		emit_argument(piece[1] % 10, piece[2]);
	else
		EMIT(raw);
}

/* Most inputs would not load otherwise. */
static void emit_if_valid(const uint8_t *piece)
{
	size_t start = length;

	emit_piece(piece);
	code[length] = EXIT;
	if (length == start + 1 && BPF_CLASS(code[start].code) != BPF_JMP &&
	    bench_run(&bench, &code[start], 2) < 0)
		length = start;
}

static void check_keys(struct bpfmap *map)
{
	uint8_t key[8], value[16 * BENCH_CPUS];
	unsigned int count = 0;

	for (void *last = NULL; !bpfmap_next_key(map, last, key); last = key) {
		count++;
		assert(count <= ENTRIES && !bpfmap_lookup(map, key, value, 0));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const size_t piece_size = sizeof(struct bpf_insn);

	if (!size)
		return 0;
	make_maps();
	length = 0;
	EMIT(COPY(6, 1), SET(1, PROGRAM_MOST_STEPS - STEPS_LEFT), CALL(BENCH_HELPER_SPEND),
	     VARIABLE(7, GLOBALS, 0));
	for (size_t i = 0; i < MIN((size - 1) / piece_size, MOST_PIECES); i++)
		(data[0] & 0x80 ? emit_piece : emit_if_valid)(data + 1 + i * piece_size);
	EMIT(EXIT);
	for (unsigned int run = 0; run < 2; run++) {
		bench.cpu = data[0] >> 2 * run & 3;
		bench.context[0] = run;
		bench_run(&bench, code, length);
	}
	for (unsigned int i = FIRST_HASH; i < FIRST_HASH + 4; i++)
		check_keys(bench.maps[i]);
	bench_clear(&bench);
	return 0;
}
