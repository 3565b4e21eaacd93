/*
 * Programs that no verifier has seen, with maps of each kind. Each piece of the input is an
 * instruction as it is, or chooses one that will load, or a helper's call.
 */
#include <assert.h>
#include <unistd.h>

#include "tests/support/bpf_bench.h"
#include "vmm/base/numbers.h"
#include "vmm/bpf/outlet.h"

#define PIECE_SIZE 9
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
static size_t callbacks[2 * MOST_PIECES]; /* loads that name a piece, counted from the end */
static size_t length, callback_count;

static void append(const void *instructions, size_t size)
{
	memcpy(&code[length], instructions, size);
	length += size / sizeof(*code);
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

/* Each kind of argument has a letter. */
static const char kinds[] = "nNmkqrpsvfg6";

static void emit_argument(unsigned int target, char kind, uint8_t number)
{
	switch (kind) {
	case 'n':
		return EMIT(SET(target, number % 24));
	case 'N':
		return EMIT(SET_WIDE(target, (1ULL << number % 64) - (number >> 6)));
	case 'm':
		return EMIT(MAP(target, number % bench.map_count));
	case 'k':
		return EMIT(MAP(target, FIRST_HASH + number % 5));
	case 'q':
		return EMIT(MAP(target, FIRST_HASH + 5 + number % 2));
	case 'r':
		return EMIT(MAP(target, RING));
	case 'p':
		return EMIT(MAP(target, PERF_ARRAY));
	case 's':
		return EMIT(STACK(target, -24 - number % 32));
	case 'v':
		return EMIT(VARIABLE(target, number & 1, number >> 4));
	case 'f':
		callbacks[callback_count++] = length;
		return EMIT(FUNCTION(target, number));
	case 'g':
		return EMIT(SET_WIDE(target, BENCH_GUEST_ADDRESS + number % 24));
	default:
		return EMIT(COPY(target, (6 + number) % 11));
	}
}

static void emit_call(const uint8_t *bytes)
{
	static const struct {
		uint32_t number;
		const char *arguments;
	} helpers[] = {
		{ BPF_FUNC_map_lookup_elem, "ks" },
		{ BPF_FUNC_map_lookup_percpu_elem, "ksn" },
		{ BPF_FUNC_map_update_elem, "kssn" },
		{ BPF_FUNC_map_update_elem, "kgvn" },
		{ BPF_FUNC_map_delete_elem, "kg" },
		{ BPF_FUNC_map_push_elem, "qsn" },
		{ BPF_FUNC_map_pop_elem, "qs" },
		{ BPF_FUNC_map_peek_elem, "qv" },
		{ BPF_FUNC_for_each_map_elem, "kfsn" },
		{ BPF_FUNC_loop, "nfsn" },
		{ BPF_FUNC_perf_event_output, "6pnsn" },
		{ BPF_FUNC_ringbuf_output, "rsnn" },
		{ BPF_FUNC_ringbuf_reserve, "rNn" },
		{ BPF_FUNC_ringbuf_submit, "6" },
		{ BPF_FUNC_ringbuf_discard, "6" },
		{ BPF_FUNC_ringbuf_query, "rn" },
		{ BPF_FUNC_spin_lock, "v" },
		{ BPF_FUNC_strncmp, "snv" },
		{ BPF_FUNC_strtol, "snns" },
		{ BPF_FUNC_strtoul, "gnnv" },
		{ HELPER_MAP_SUM_ELEM_COUNT, "m" },
	};
	size_t which = bytes[0] % ARRAY_SIZE(helpers);
	const char *arguments = helpers[which].arguments;

	/* One argument may be of any kind. */
	for (unsigned int i = 0; arguments[i]; i++)
		emit_argument(1 + i, bytes[6] % 16 == 1 + i ? kinds[bytes[7] % 12] : arguments[i],
			      bytes[1 + i]);
	EMIT(CALL(helpers[which].number), COPY(6 + bytes[6] / 64, 0));
}

static void emit_likely(const uint8_t *bytes)
{
	unsigned int operation = bytes[1], target = bytes[2] % 10, source = bytes[3] % 11;
	int32_t number = number_at(&bytes[4], sizeof(number));
	int offset = bytes[2] - (bytes[2] & 128) * 2, size = BPF_SIZE(operation),
	    base = 6 + bytes[3] % 5;

	switch (bytes[0] % 6) {
	case 0:
		return EMIT(INSN((operation & 0xf8) | (operation & 1 ? BPF_ALU : BPF_ALU64), target,
				 source, bytes[0] / 128,
				 BPF_OP(operation) == BPF_END ? 16 << source % 3 : number));
	case 1:
		return EMIT(INSN(BPF_JMP32 | (operation & 0xf8), target, source, bytes[0] / 64,
				 number));
	case 2:
		return EMIT(LOAD(size, bytes[4] % 10, base, offset));
	case 3:
		return EMIT(PUT(size, base, offset, number));
	case 4:
		return EMIT(ATOMIC(size, bytes[4], base, offset, bytes[5] % 10));
	default:
		return EMIT(EXIT);
	}
}

static void emit_piece(const uint8_t *piece)
{
	if (piece[0] < 128)
		emit_call(&piece[1]);
	else if (piece[0] < 224)
		emit_likely(&piece[1]);
	else if (piece[0] < 248)
		emit_argument(piece[1] % 10, kinds[piece[2] % 12], piece[3]);
	else
		append(&piece[1], sizeof(struct bpf_insn));
}

static void assemble(const uint8_t *data, size_t count)
{
	size_t starts[MOST_PIECES + 1];

	length = callback_count = 0;
	EMIT(COPY(6, 1), SET(1, PROGRAM_MOST_STEPS - STEPS_LEFT), CALL(BENCH_HELPER_SPEND),
	     VARIABLE(7, GLOBALS, 0));
	for (size_t i = 0; i < count; i++) {
		starts[i] = length;
		emit_piece(data + i * PIECE_SIZE);
	}
	starts[count] = length;
	EMIT(EXIT);
	for (size_t i = 0; i < callback_count; i++) {
		struct bpf_insn *load = &code[callbacks[i]];

		load->imm = starts[count - load->imm % (count + 1)] - callbacks[i] - 1;
	}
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
	if (!size)
		return 0;
	make_maps();
	assemble(data + 1, MIN((size - 1) / PIECE_SIZE, MOST_PIECES));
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
