/*
 * A random program. Between two statements all of r0 to r9 and of a frame's data hold numbers, so
 * any statement may follow any other.
 */
#include <err.h>
#include <linux/btf.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "maps.h"
#include "random.h"

#define ARGUMENTS 12
#define DATA (-64) /* up to the frame's top */
#define SAVED (DATA - 48) /* r0 to r5, during a call */
#define KEY (SAVED - 8)
#define POINTER (KEY - 8)
#define COUNTER 9 /* of a loop */
#define MODE_SIGNED_LOAD 0x80
#define LOAD_ACQUIRE 0x100
#define STORE_RELEASE 0x110

enum {
	HASH,
	PER_CPU_HASH,
	LRU,
	ARRAY,
	PER_CPU_ARRAY,
	QUEUE,
	STACK,
	GLOBALS,
	TEXT,
	RING,
	MAPS
};

static struct map maps[MAPS] = {
	[HASH] = { BPF_MAP_TYPE_HASH, 4, 16, 3 },
	[PER_CPU_HASH] = { BPF_MAP_TYPE_PERCPU_HASH, 4, 16, 3 },
	[LRU] = { BPF_MAP_TYPE_LRU_HASH, 4, 16, 512 },
	[ARRAY] = { BPF_MAP_TYPE_ARRAY, 4, 16, 3 },
	[PER_CPU_ARRAY] = { BPF_MAP_TYPE_PERCPU_ARRAY, 4, 16, 3 },
	[QUEUE] = { BPF_MAP_TYPE_QUEUE, 0, 16, 3 },
	[STACK] = { BPF_MAP_TYPE_STACK, 0, 16, 3 },
	[GLOBALS] = { BPF_MAP_TYPE_ARRAY, 4, 24, 1 },
	[TEXT] = { BPF_MAP_TYPE_ARRAY, 4, 8, 1, BPF_F_RDONLY_PROG },
	[RING] = { BPF_MAP_TYPE_RINGBUF, 0, 0, RING_SIZE },
};

enum role {
	MAIN,
	CALLED,
	LOOP_BODY,
	VISITOR
};

static struct function {
	enum role role;
	unsigned int depth;
	size_t named_at;
} functions[6];

static struct bpf_insn code[8192];
static size_t length, function_count;
static unsigned int depth; /* of the function that is being written */
static bool is_in_loop;

static size_t emit(int opcode, int target, int source, int offset, int32_t number)
{
	if (length == COUNT(code))
		errx(1, "the program is too long");
	code[length] = (struct bpf_insn){ opcode, target, source, offset, number };
	return length++;
}

static void apply(int operation, int target, int32_t number)
{
	emit(BPF_ALU64 | operation, target, 0, 0, number);
}

static void combine(int operation, int target, int source)
{
	emit(BPF_ALU64 | BPF_X | operation, target, source, 0, 0);
}

static void load(int target, int base, int offset)
{
	emit(BPF_LDX | BPF_MEM | BPF_DW, target, base, offset, 0);
}

static void store(int base, int offset, int source)
{
	emit(BPF_STX | BPF_MEM | BPF_DW, base, source, offset, 0);
}

static size_t load_wide(int target, int kind, uint64_t number)
{
	emit(BPF_LD | BPF_DW, target, kind, 0, (int32_t)number);
	return emit(0, 0, 0, 0, (int32_t)(number >> 32)) - 1;
}

static void point_at_stack(int target, int offset)
{
	combine(BPF_MOV, target, 10);
	apply(BPF_ADD, target, offset);
}

static void call(int helper)
{
	emit(BPF_JMP | BPF_CALL, 0, 0, 0, helper);
}

static void land(size_t jump)
{
	code[jump].off = (int16_t)(length - jump - 1);
}

/* Makes the map at its first use. */
static void name_map(int target, int kind, unsigned int which)
{
	struct map *map = &maps[which];

	if (!map->descriptor && create(map) < 0)
		errx(1, "cannot make map %u: %d", which, map->descriptor);
	if (which == TEXT) {
		command(BPF_MAP_UPDATE_ELEM, map, &(uint32_t){ 0 }, (char[8]){ "0x1" }, BPF_ANY);
		command(BPF_MAP_FREEZE, map, NULL, NULL, 0);
	}
	load_wide(target, kind, map->descriptor);
}

static int draw_target(void)
{
	return (int)below(is_in_loop ? COUNTER : 10);
}

static void write_arithmetic(void)
{
	int class = ONE_OF(BPF_ALU, BPF_ALU64), bits = class == BPF_ALU ? 32 : 64;
	int operation = ONE_OF(BPF_ADD, BPF_SUB, BPF_MUL, BPF_DIV, BPF_MOD, BPF_OR, BPF_AND,
			       BPF_XOR, BPF_LSH, BPF_RSH, BPF_ARSH, BPF_MOV, BPF_NEG);
	bool divides = operation == BPF_DIV || operation == BPF_MOD;
	int target = draw_target(), variant = divides && level >= 4 ? (int)below(2) : 0;
	int32_t number = (int32_t)draw_number();

	if (operation == BPF_NEG) {
		emit(class | operation, target, 0, 0, 0);
	} else if (below(2)) {
		if (operation == BPF_MOV && level >= 4)
			variant = ONE_OF(0, 8, 16, bits / 2);
		emit(class | operation | BPF_X, target, (int)below(10), variant, 0);
	} else {
		if (operation == BPF_LSH || operation == BPF_RSH || operation == BPF_ARSH)
			number &= bits - 1;
		emit(class | operation, target, 0, variant, divides && !number ? -1 : number);
	}
}

static void write_swap(void)
{
	int opcode =
		ONE_OF(BPF_ALU | BPF_TO_LE, BPF_ALU | BPF_TO_BE, level >= 4 ? BPF_ALU64 : BPF_ALU);
	int target = draw_target();

	emit(opcode | BPF_END, target, 0, 0, ONE_OF(16, 32, 64));
}

static void write_constant(void)
{
	int target = draw_target();

	load_wide(target, 0, draw_number());
}

/* Within `span` bytes from `start`. The base is r10, or one of r1 to r5, which have been saved. */
static void write_access(int base, int start, int span)
{
	static const int sizes[] = { BPF_B, BPF_H, BPF_W, BPF_DW };
	int order = (int)below(4), size = sizes[order];
	int offset = start + ((int)below(span >> order) << order);
	int other = base == 10 ? draw_target() : 6 + (int)below(3);
	int choice = (int)below(7);

	if (choice == 0)
		emit(BPF_ST | BPF_MEM | size, base, 0, offset, (int32_t)draw_number());
	else if (choice == 1 && order < 3 && level >= 4)
		emit(BPF_LDX | MODE_SIGNED_LOAD | size, other, base, offset, 0);
	else if (choice == 2 && level >= 5 && below(2))
		emit(BPF_STX | BPF_ATOMIC | size, other, base, offset, LOAD_ACQUIRE);
	else if (choice == 2 && level >= 5)
		emit(BPF_STX | BPF_ATOMIC | size, base, other, offset, STORE_RELEASE);
	else if (choice <= 2)
		emit(BPF_LDX | BPF_MEM | size, other, base, offset, 0);
	else if (choice == 3 || order < 2)
		emit(BPF_STX | BPF_MEM | size, base, other, offset, 0);
	else
		emit(BPF_STX | BPF_ATOMIC | size, base, other, offset,
		     ONE_OF(BPF_ADD, BPF_AND, BPF_OR, BPF_XOR, BPF_ADD | BPF_FETCH,
			    BPF_AND | BPF_FETCH, BPF_OR | BPF_FETCH, BPF_XOR | BPF_FETCH, BPF_XCHG,
			    BPF_CMPXCHG));
}

/* By chance alone, the two would hardly ever be equal. */
static void write_exchange(void)
{
	int offset = DATA + 8 * (int)below(8), size = ONE_OF(BPF_W, BPF_DW);

	load(0, 10, offset);
	emit(BPF_STX | BPF_ATOMIC | size, 10, (int)below(10), offset, BPF_CMPXCHG);
}

static void write_statements(unsigned int count, unsigned int nesting);

static void write_branch(unsigned int nesting)
{
	int opcode = ONE_OF(BPF_JMP, BPF_JMP32), left = (int)below(10);

	opcode |= ONE_OF(BPF_JEQ, BPF_JNE, BPF_JSET, BPF_JGT, BPF_JGE, BPF_JLT, BPF_JLE, BPF_JSGT,
			 BPF_JSGE, BPF_JSLT, BPF_JSLE);

	size_t test = below(2) ? emit(opcode | BPF_X, left, (int)below(10), 0, 0) :
				 emit(opcode, left, 0, 0, (int32_t)draw_number());

	write_statements(1 + below(3), nesting + 1);

	size_t skip = emit(BPF_JMP | BPF_JA, 0, 0, 0, 0);

	land(test);
	write_statements(below(3), nesting + 1);
	if (level >= 4 && below(2))
		code[skip] =
			(struct bpf_insn){ BPF_JMP32 | BPF_JA, .imm = (int)(length - skip - 1) };
	else
		land(skip);
}

static void write_loop(unsigned int nesting)
{
	apply(BPF_MOV, COUNTER, 2 + (int)below(3));

	size_t start = length;

	is_in_loop = true;
	write_statements(1 + below(4), nesting + 1);
	is_in_loop = false;
	apply(BPF_SUB, COUNTER, 1);
	emit(BPF_JMP | BPF_JSGT, COUNTER, 0, (int)(start - length - 1), 0);
}

static void pass_key(unsigned int which)
{
	name_map(1, BPF_PSEUDO_MAP_FD, which);
	point_at_stack(2, KEY);
}

static void pass_data(int target)
{
	point_at_stack(target, DATA + 8 * (int)below(7));
}

static void write_update(unsigned int which)
{
	pass_key(which);
	pass_data(3);
	apply(BPF_MOV, 4, ONE_OF(BPF_ANY, BPF_ANY, BPF_ANY, BPF_NOEXIST, BPF_EXIST, 3));
	call(BPF_FUNC_map_update_elem);
}

static void write_lookup(unsigned int which)
{
	bool names_cpu = (which == PER_CPU_HASH || which == PER_CPU_ARRAY) && below(2);

	pass_key(which);
	apply(BPF_MOV, 3, (int)below(cpus + 1));
	call(names_cpu ? BPF_FUNC_map_lookup_percpu_elem : BPF_FUNC_map_lookup_elem);

	size_t test = emit(BPF_JMP | BPF_JEQ, 0, 0, 0, 0);

	store(10, POINTER, 0);
	apply(BPF_MOV, 0, 1);
	if (!below(3))
		write_update(which);
	load(1, 10, POINTER);
	write_access(1, 0, 16);
	load(2, 1, 8);
	combine(BPF_ADD, 0, 2);
	land(test);
}

static void write_keyed_call(void)
{
	unsigned int which = below(QUEUE), choice = below(6);

	combine(BPF_MOV, 1, (int)below(10));
	apply(BPF_AND, 1, 3);
	store(10, KEY, 1);
	if (choice < 4)
		write_update(which);
	if (choice >= 2 && choice < 5)
		write_lookup(which);
	if (choice == 5) {
		pass_key(which);
		call(BPF_FUNC_map_delete_elem);
	}
}

static void write_queue_call(void)
{
	name_map(1, BPF_PSEUDO_MAP_FD, ONE_OF(QUEUE, STACK));
	pass_data(2);
	apply(BPF_MOV, 3, ONE_OF(BPF_ANY, BPF_ANY, BPF_EXIST, BPF_EXIST, BPF_NOEXIST));
	call(ONE_OF(BPF_FUNC_map_push_elem, BPF_FUNC_map_push_elem, BPF_FUNC_map_push_elem,
		    BPF_FUNC_map_pop_elem, BPF_FUNC_map_peek_elem));
}

static void write_reservation(void)
{
	apply(BPF_MOV, 2, ONE_OF(8, 13, 20000, RING_SIZE / 2 - 8, RING_SIZE));
	apply(BPF_MOV, 3, !below(8));
	call(BPF_FUNC_ringbuf_reserve);

	size_t test = emit(BPF_JMP | BPF_JEQ, 0, 0, 0, 0);

	store(0, 0, 6);
	combine(BPF_MOV, 1, 0);
	apply(BPF_MOV, 2, 0);
	call(ONE_OF(BPF_FUNC_ringbuf_submit, BPF_FUNC_ringbuf_discard));
	apply(BPF_MOV, 0, 1);
	land(test);
}

static void write_ring_call(void)
{
	unsigned int choice = below(3);

	name_map(1, BPF_PSEUDO_MAP_FD, RING);
	if (choice == 0) {
		write_reservation();
	} else if (choice == 1) {
		pass_data(2);
		apply(BPF_MOV, 3, (int)below(17));
		apply(BPF_MOV, 4, (int)below(5));
		call(BPF_FUNC_ringbuf_output);
	} else {
		apply(BPF_MOV, 2, (int)below(4));
		call(BPF_FUNC_ringbuf_query);
	}
}

static void pass_text(void)
{
	static const char *const starts[] = { "",
					      "",
					      " ",
					      "-",
					      "\t-",
					      "0",
					      "0x",
					      "0X",
					      "-0x",
					      "+",
					      "0x1",
					      "922337203685477580",
					      "-922337203685477580",
					      "1844674407370955161" };
	char text[24] = { 0 };
	size_t used = snprintf(text, sizeof(text), "%s", starts[below(COUNT(starts))]);

	for (unsigned int more = below(4); more; more--)
		text[used++] = "0156789aFg "[below(11)];
	for (int at = 0; at < (int)sizeof(text); at += 8) {
		uint64_t word;

		memcpy(&word, text + at, sizeof(word));
		load_wide(1, 0, word);
		store(10, DATA + at, 1);
	}
	point_at_stack(1, DATA);
	apply(BPF_MOV, 2, ONE_OF(1, 2, 3, 24, 24, 24));
}

static void write_string_call(void)
{
	pass_text();
	if (below(3)) {
		apply(BPF_MOV, 3, ONE_OF(0, 0, 0, 8, 10, 16, 16, 2));
		point_at_stack(4, -8);
		call(ONE_OF(BPF_FUNC_strtol, BPF_FUNC_strtoul));
		return;
	}
	name_map(3, BPF_PSEUDO_MAP_VALUE, TEXT);
	call(BPF_FUNC_strncmp);
	/* Only the sign is promised. */
	emit(BPF_JMP32 | BPF_JEQ, 0, 0, 2, 0);
	emit(BPF_ALU | BPF_ARSH, 0, 0, 0, 31);
	apply(BPF_OR, 0, 1);
}

static void write_use_of_function(enum role role)
{
	struct function *function = &functions[function_count++];

	*function = (struct function){ role, depth + 1 };
	if (role == CALLED) {
		function->named_at = emit(BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_CALL, 0, 0);
		return;
	}
	/* No loop has 0 rounds: verifiers drop its body, and then warn that it is missing. */
	if (role == VISITOR)
		name_map(1, BPF_PSEUDO_MAP_FD, below(QUEUE));
	else
		apply(BPF_MOV, 1, ONE_OF(1, 5, 5, 100, 1 << 24));
	function->named_at = load_wide(2, BPF_PSEUDO_FUNC, 0);
	pass_data(3);
	apply(BPF_MOV, 4, !below(8));
	call(role == VISITOR ? BPF_FUNC_for_each_map_elem : BPF_FUNC_loop);
	/* Where a kernel inlines bpf_loop(), its errno has only 32 bits. */
	emit(BPF_ALU | BPF_MOV | BPF_X, 0, 0, 0, 0);
}

/* Whatever needs r1 to r5 for itself. */
static void write_call(void)
{
	unsigned int choice = below(12);

	for (int i = 0; i <= 5; i++)
		store(10, SAVED + 8 * i, i);
	if (choice < 3 && depth < 2 && function_count < COUNT(functions)) {
		write_use_of_function(ONE_OF(CALLED, CALLED, LOOP_BODY, VISITOR));
	} else if (choice < 7) {
		write_keyed_call();
	} else if (choice < 9) {
		write_queue_call();
	} else if (choice == 9) {
		name_map(1, BPF_PSEUDO_MAP_VALUE, GLOBALS);
		code[length - 1].imm = 8;
		write_access(1, -8, 24);
	} else {
		(choice == 10 ? write_ring_call : write_string_call)();
	}
	for (int i = 1; i <= 5; i++)
		load(i, 10, SAVED + 8 * i);
	/* In kernels of that age, the errno of a map's helper has only 32 bits. */
	emit((level < 4 ? BPF_ALU : BPF_ALU64) | BPF_ADD | BPF_X, 8, 0, 0, 0);
	load(0, 10, SAVED);
}

static void write_statements(unsigned int count, unsigned int nesting)
{
	while (count--) {
		unsigned int choice = below(nesting < 2 ? 100 : 88);

		if (choice < 48)
			write_arithmetic();
		else if (choice < 53)
			write_swap();
		else if (choice < 56)
			write_constant();
		else if (choice < 76)
			write_access(10, DATA, -DATA);
		else if (choice < 78)
			write_exchange();
		else if (choice < 88)
			write_call();
		else if (choice < 97 || is_in_loop)
			write_branch(nesting);
		else
			write_loop(nesting);
	}
}

static void fold(int source)
{
	apply(BPF_MUL, 0, 0x2545f491);
	combine(BPF_ADD, 0, source);
}

static void write_ending(void)
{
	for (int i = 1; i < 10; i++)
		fold(i);
	for (int at = DATA; at < 0; at += 8) {
		load(1, 10, at);
		fold(1);
	}
	combine(BPF_MOV, 1, 0);
	apply(BPF_RSH, 1, 32);
	combine(BPF_XOR, 0, 1);
}

static void write_body(enum role role)
{
	if (role == MAIN) {
		for (int i = 9; i >= 0; i--)
			load(i == 1 ? 0 : i ?: 1, 1, 8 * i);
	} else {
		for (int i = 5; i < 10; i++)
			combine(BPF_MOV, i == 5 ? 0 : i, i - 4);
	}
	for (int i = 0; i < -DATA / 8; i++)
		store(10, DATA + 8 * i, i);
	write_statements(role == MAIN ? 40 : 8, role != MAIN);
	write_ending();
}

/* It only adds to the caller's word, so the order of a map's keys does not show. */
static void write_callback(enum role role)
{
	int sum = role == VISITOR ? 4 : 2;

	if (role == VISITOR) {
		emit(BPF_LDX | BPF_MEM | BPF_W, 1, 2, 0, 0);
		load(0, 3, 0);
		combine(BPF_XOR, 1, 0);
		store(3, 8, 1);
	}
	emit(BPF_ALU | BPF_MUL, 1, 0, 0, (int32_t)draw());
	emit(BPF_STX | BPF_ATOMIC | BPF_DW, sum, 1, 0, BPF_ADD);
	apply(BPF_MOV, 0, 0);
	if (role == LOOP_BODY) {
		emit(BPF_JMP | BPF_JSET, 1, 0, 1, 0x700);
		emit(BPF_JMP | BPF_JNE, 1, 0, 1, 0);
		emit(BPF_JMP | BPF_JA, 0, 0, 1, 0);
		apply(BPF_MOV, 0, 1);
	}
}

/* The kernel takes a callback only with a type. This is of a static `int f(void)`, with the id 3.
 */
static int load_types(void)
{
	struct {
		struct btf_header header;
		uint32_t types[10];
		char names[4];
	} btf = { { BTF_MAGIC, BTF_VERSION, 0, sizeof(btf.header), 0, sizeof(btf.types),
		    sizeof(btf.types), sizeof(btf.names) },
		  { 1, BTF_KIND_INT << 24, 4, 32, 0, BTF_KIND_FUNC_PROTO << 24, 1, 1,
		    BTF_KIND_FUNC << 24, 2 },
		  "\0f" };
	union bpf_attr *request = fresh_request();

	request->btf = (uintptr_t)&btf;
	request->btf_size = sizeof(btf);

	int descriptor = bpf(BPF_BTF_LOAD, request);

	if (descriptor < 0)
		errx(1, "cannot load the types: %d", descriptor);
	return descriptor;
}

static int load_program(int types)
{
	struct bpf_func_info starts[COUNT(functions)];

	length = 0;
	function_count = 1;
	for (size_t i = 0; i < function_count; i++) {
		const struct function *function = &functions[i];

		starts[i] = (struct bpf_func_info){ length, 3 };
		if (i)
			code[function->named_at].imm = (int)(length - function->named_at - 1);
		depth = function->depth;
		(function->role <= CALLED ? write_body : write_callback)(function->role);
		emit(BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
	}

	union bpf_attr *request = fresh_request();

	request->prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
	request->insns = (uintptr_t)code;
	request->insn_cnt = length;
	request->license = (uintptr_t)"GPL";
	request->prog_btf_fd = types;
	request->func_info = (uintptr_t)starts;
	request->func_info_cnt = function_count;
	request->func_info_rec_size = sizeof(*starts);
	return bpf(BPF_PROG_LOAD, request);
}

static void run_program(int program)
{
	uint64_t words[ARGUMENTS];
	union bpf_attr *request = fresh_request();

	for (size_t i = 0; i < COUNT(words); i++)
		words[i] = draw_number();
	request->test.prog_fd = program;
	request->test.ctx_in = (uintptr_t)words;
	request->test.ctx_size_in = sizeof(words);
	request->test.flags = BPF_F_TEST_RUN_ON_CPU;
	request->test.cpu = below(cpus);

	int result = bpf(BPF_PROG_TEST_RUN, request);

	printf(" run%d=%08x", result, request->test.retval);
}

void try_program(uint64_t seed)
{
	static int types;

	types = types ?: load_types();

	int program = load_program(types);

	if (program < 0)
		printf(" refused%d", program);
	for (int i = 0; program >= 0 && i < 8; i++)
		run_program(program);
	for (size_t i = 0; i < COUNT(maps); i++) {
		if (!maps[i].descriptor)
			continue;
		printf(" map%zu=%08x", i, (uint32_t)digest_map(&maps[i]));
		close(maps[i].descriptor);
		maps[i].descriptor = 0;
	}
	if (program >= 0)
		close(program);
}
