/* Runs instructions as RFC 9669 defines them, for a little-endian machine. */
#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/base/numbers.h"
#include "vmm/bpf/execution.h"

/* What these take, in instructions. */
#define STEPS_OF_CALL 8
#define STEPS_OF_HELPER 16
#define STEPS_OF_GUEST_LOAD 32

/* libbpf puts calls of these in place of instructions that it cannot complete. */
#define POISON_OF_RELOCATION 0xbad2310
#define POISON_OF_MAPS 2001000000
#define POISON_OF_KFUNCS 2002000000
#define POISON_RANGE 1000000

#define ALWAYS_INLINE inline __attribute__((always_inline))

static int run_function(struct execution *execution, size_t start, const uint64_t arguments[5],
			uint64_t *result);

static ALWAYS_INLINE int64_t sign_extend(uint64_t value, unsigned int bits)
{
	return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

static ALWAYS_INLINE uint64_t low_bits(uint64_t value, unsigned int bits)
{
	return value << (64 - bits) >> (64 - bits);
}

static uint64_t divide(uint64_t a, uint64_t b, bool is_signed, unsigned int bits)
{
	if (!b)
		return 0;
	if (!is_signed)
		return a / b;
	/* The host would trap at the lowest number divided by -1. */
	return sign_extend(b, bits) == -1 ? -a :
					    (uint64_t)(sign_extend(a, bits) / sign_extend(b, bits));
}

/* Its operands have only so many bits, and the caller drops the result's others. */
static ALWAYS_INLINE uint64_t operate(const struct bpf_insn *instruction, uint64_t a, uint64_t b,
				      unsigned int bits)
{
	switch (BPF_OP(instruction->code)) {
	case BPF_ADD:
		return a + b;
	case BPF_SUB:
		return a - b;
	case BPF_MUL:
		return a * b;
	case BPF_DIV:
		return divide(a, b, instruction->off, bits);
	case BPF_MOD:
		return a - b * divide(a, b, instruction->off, bits);
	case BPF_OR:
		return a | b;
	case BPF_AND:
		return a & b;
	case BPF_XOR:
		return a ^ b;
	case BPF_LSH:
		return a << (b & (bits - 1));
	case BPF_RSH:
		return a >> (b & (bits - 1));
	case BPF_ARSH:
		return sign_extend(a, bits) >> (b & (bits - 1));
	case BPF_NEG:
		return -a;
	default:
		return instruction->off ? (uint64_t)sign_extend(b, instruction->off) : b;
	}
}

static uint64_t order_bytes(const struct bpf_insn *instruction, uint64_t value)
{
	if (instruction->code == (BPF_ALU | BPF_END | BPF_TO_LE))
		return low_bits(value, instruction->imm);
	return __builtin_bswap64(value) >> (64 - instruction->imm);
}

static ALWAYS_INLINE uint64_t operand(const struct bpf_insn *instruction, const uint64_t *registers,
				      unsigned int bits)
{
	bool has_register = BPF_SRC(instruction->code) == BPF_X;

	return low_bits(has_register ? registers[instruction->src_reg] : (uint64_t)instruction->imm,
			bits);
}

static ALWAYS_INLINE void compute(const struct bpf_insn *instruction, uint64_t *registers,
				  unsigned int bits)
{
	uint64_t *target = &registers[instruction->dst_reg];
	uint64_t a = low_bits(*target, bits), b = operand(instruction, registers, bits);

	if (BPF_OP(instruction->code) == BPF_END)
		*target = order_bytes(instruction, *target);
	else
		*target = low_bits(operate(instruction, a, b, bits), bits);
}

static ALWAYS_INLINE bool jumps(const struct bpf_insn *instruction, const uint64_t *registers,
				unsigned int bits)
{
	uint64_t a = low_bits(registers[instruction->dst_reg], bits);
	uint64_t b = operand(instruction, registers, bits);

	switch (BPF_OP(instruction->code)) {
	case BPF_JA:
		return true;
	case BPF_JEQ:
		return a == b;
	case BPF_JNE:
		return a != b;
	case BPF_JSET:
		return a & b;
	case BPF_JGT:
		return a > b;
	case BPF_JGE:
		return a >= b;
	case BPF_JLT:
		return a < b;
	case BPF_JLE:
		return a <= b;
	case BPF_JSGT:
		return sign_extend(a, bits) > sign_extend(b, bits);
	case BPF_JSGE:
		return sign_extend(a, bits) >= sign_extend(b, bits);
	case BPF_JSLT:
		return sign_extend(a, bits) < sign_extend(b, bits);
	case BPF_JSLE:
		return sign_extend(a, bits) <= sign_extend(b, bits);
	default:
		/*
		 * may_goto. The kernel allows more rounds than our steps do, so to leave the loop
		 * here would cut it short without a word.
		 */
		return false;
	}
}

/* The tool may be at the same memory, and must not see half of an aligned access. */
static uint64_t read_number(const void *bytes, size_t size)
{
	if ((uintptr_t)bytes & (size - 1))
		return number_at(bytes, size);
	switch (size) {
	case sizeof(uint8_t):
		return __atomic_load_n((const uint8_t *)bytes, __ATOMIC_RELAXED);
	case sizeof(uint16_t):
		return __atomic_load_n((const uint16_t *)bytes, __ATOMIC_RELAXED);
	case sizeof(uint32_t):
		return __atomic_load_n((const uint32_t *)bytes, __ATOMIC_RELAXED);
	default:
		return __atomic_load_n((const uint64_t *)bytes, __ATOMIC_RELAXED);
	}
}

static void write_number(void *bytes, size_t size, uint64_t value)
{
	if ((uintptr_t)bytes & (size - 1))
		memcpy(bytes, &value, size);
	else if (size == sizeof(uint64_t))
		__atomic_store_n((uint64_t *)bytes, value, __ATOMIC_RELAXED);
	else if (size == sizeof(uint32_t))
		__atomic_store_n((uint32_t *)bytes, value, __ATOMIC_RELAXED);
	else if (size == sizeof(uint16_t))
		__atomic_store_n((uint16_t *)bytes, value, __ATOMIC_RELAXED);
	else
		__atomic_store_n((uint8_t *)bytes, value, __ATOMIC_RELAXED);
}

static int load(struct execution *execution, const struct bpf_insn *instruction,
		uint64_t *registers)
{
	const struct surroundings *surroundings = execution->surroundings;
	uint64_t address = registers[instruction->src_reg] + instruction->off, value = 0;
	size_t size = instruction_access_size(instruction);

	if (pointer_is_tagged(address)) {
		const void *bytes = execution_reach(execution, address, size, false);

		if (!bytes)
			return -1;
		value = read_number(bytes, size);
	} else {
		execution->steps_to_check -= STEPS_OF_GUEST_LOAD;
		if (!surroundings->read_guest(surroundings->host, address, &value, size))
			value = 0;
	}
	if (BPF_MODE(instruction->code) == MODE_SIGNED_LOAD)
		value = sign_extend(value, size * 8);
	registers[instruction->dst_reg] = value;
	return 0;
}

static int store(struct execution *execution, const struct bpf_insn *instruction,
		 const uint64_t *registers, uint64_t value)
{
	size_t size = instruction_access_size(instruction);
	void *bytes = execution_reach(execution, registers[instruction->dst_reg] + instruction->off,
				      size, true);

	if (!bytes)
		return -1;
	write_number(bytes, size, value);
	return 0;
}

static bool replace_if(void *bytes, size_t size, uint64_t old, uint64_t new)
{
	if (size == sizeof(uint32_t))
		return __sync_bool_compare_and_swap((uint32_t *)bytes, old, new);
	return __sync_bool_compare_and_swap((uint64_t *)bytes, old, new);
}

static uint64_t atomic_outcome(const struct bpf_insn *instruction, const uint64_t *registers,
			       uint64_t old)
{
	unsigned int bits = instruction_access_size(instruction) * 8;
	uint64_t given = registers[instruction->src_reg];

	if (instruction->imm == BPF_XCHG)
		return given;
	if (instruction->imm == BPF_CMPXCHG)
		return old == low_bits(registers[BPF_REG_0], bits) ? given : old;
	return operate(&(struct bpf_insn){ .code = BPF_OP(instruction->imm) }, old, given, bits);
}

static int modify(struct execution *execution, const struct bpf_insn *instruction,
		  uint64_t *registers)
{
	size_t size = instruction_access_size(instruction);
	void *bytes = execution_reach(execution, registers[instruction->dst_reg] + instruction->off,
				      size, true);
	uint64_t old;

	if (!bytes)
		return -1;
	if ((uintptr_t)bytes & (size - 1))
		return error_set("an atomic operation on %zu bytes is not aligned", size);
	do {
		if (execution_spend(execution, STEPS_OF_CALL))
			return -1;
		old = read_number(bytes, size);
	} while (!replace_if(bytes, size, old, atomic_outcome(instruction, registers, old)));
	if (instruction->imm & BPF_FETCH)
		registers[instruction->imm == BPF_CMPXCHG ? BPF_REG_0 : instruction->src_reg] = old;
	return 0;
}

static int run_atomic(struct execution *execution, const struct bpf_insn *instruction,
		      uint64_t *registers)
{
	if (instruction->imm == ATOMIC_LOAD_ACQUIRE) {
		int result = load(execution, instruction, registers);

		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		return result;
	}
	if (instruction->imm == ATOMIC_STORE_RELEASE) {
		__atomic_thread_fence(__ATOMIC_RELEASE);
		return store(execution, instruction, registers, registers[instruction->src_reg]);
	}
	return modify(execution, instruction, registers);
}

static int check_poison(uint32_t number)
{
	if (number == POISON_OF_RELOCATION)
		return error_of(ERROR_UNSUPPORTED,
				"the program uses a type or member that the guest's kernel lacks "
				"(libbpf could not relocate it)");
	if (number - POISON_OF_MAPS < POISON_RANGE)
		return error_set("the program uses a map that the tool has not made");
	if (number - POISON_OF_KFUNCS < POISON_RANGE)
		return error_of(ERROR_UNSUPPORTED,
				"the program calls a function that the guest's kernel lacks");
	return 0;
}

static int call_helper(struct execution *execution, uint32_t number, uint64_t *registers)
{
	if (check_poison(number))
		return -1;

	helper_function *helper = execution->surroundings->helper(number);

	execution->steps_to_check -= STEPS_OF_HELPER;
	registers[BPF_REG_0] = 0;
	return helper ? helper(execution, &registers[BPF_REG_1], &registers[BPF_REG_0]) : -1;
}

static int call(struct execution *execution, const struct bpf_insn *instruction,
		uint64_t *registers)
{
	size_t next = instruction + 1 - execution->program->instructions;

	if (BPF_SRC(instruction->code) == BPF_X)
		return call_helper(execution, registers[instruction->dst_reg], registers);
	if (instruction->src_reg == BPF_PSEUDO_CALL)
		return run_function(execution, next + instruction->imm, &registers[BPF_REG_1],
				    &registers[BPF_REG_0]);
	if (instruction->src_reg == BPF_PSEUDO_KFUNC_CALL)
		return error_of(ERROR_UNSUPPORTED,
				"the program calls the kernel function with the BTF id %u, which "
				"is not supported",
				instruction->imm);
	return call_helper(execution, instruction->imm, registers);
}

/* Any instruction but an exit. `*next` is the one after it, and moves on if it jumps. */
static ALWAYS_INLINE int step(struct execution *execution, const struct bpf_insn *instruction,
			      uint64_t *registers, const struct bpf_insn **next)
{
	switch (BPF_CLASS(instruction->code)) {
	case BPF_ALU64:
		compute(instruction, registers, 64);
		return 0;
	case BPF_ALU:
		compute(instruction, registers, 32);
		return 0;
	case BPF_JMP:
		if (BPF_OP(instruction->code) == BPF_CALL)
			return call(execution, instruction, registers);
		if (jumps(instruction, registers, 64))
			*next += instruction->off;
		return 0;
	case BPF_JMP32:
		if (jumps(instruction, registers, 32))
			*next += instruction_distance(instruction);
		return 0;
	case BPF_LD:
		registers[instruction->dst_reg] =
			(uint32_t)instruction[0].imm | (uint64_t)instruction[1].imm << 32;
		++*next;
		return 0;
	case BPF_LDX:
		return load(execution, instruction, registers);
	case BPF_ST:
		return store(execution, instruction, registers, instruction->imm);
	default:
		if (BPF_MODE(instruction->code) == BPF_ATOMIC)
			return run_atomic(execution, instruction, registers);
		return store(execution, instruction, registers, registers[instruction->src_reg]);
	}
}

/* Only the innermost frame's is named. */
static int name_instruction(struct execution *execution, const struct bpf_insn *instruction)
{
	if (execution->has_named_instruction)
		return -1;
	execution->has_named_instruction = true;
	return error_context("instruction %td", instruction - execution->program->instructions);
}

static int run_frame(struct execution *execution, const struct bpf_insn *next, uint64_t *registers)
{
	while (next->code != (BPF_JMP | BPF_EXIT)) {
		const struct bpf_insn *instruction = next++;

		if ((--execution->steps_to_check < 0 && execution_check_limits(execution)) ||
		    step(execution, instruction, registers, &next))
			return name_instruction(execution, instruction);
	}
	return 0;
}

static int run_function(struct execution *execution, size_t start, const uint64_t arguments[5],
			uint64_t *result)
{
	uint64_t registers[REGISTER_COUNT] = { 0 };

	if (execution_spend(execution, STEPS_OF_CALL) ||
	    !(registers[BPF_REG_10] = execution_enter_frame(execution)))
		return -1;
	copy_words(&registers[BPF_REG_1], arguments, 5);

	int outcome = run_frame(execution, &execution->program->instructions[start], registers);

	execution_leave_frame(execution);
	*result = registers[BPF_REG_0];
	return outcome;
}

int interpreter_call(struct execution *execution, uint64_t function, const uint64_t arguments[5],
		     uint64_t *result)
{
	const struct program *program = execution->program;
	uint64_t start = function - pointer_to(REGION_FUNCTIONS, 0);

	if (start >= program->count || !program->instructions[start].code)
		return error_set("%#" PRIx64 " is no function of the program", function);
	return run_function(execution, start, arguments, result);
}

int program_run(const struct program *program, const struct surroundings *surroundings,
		uint64_t *result)
{
	const uint64_t arguments[5] = { pointer_to(REGION_CONTEXT, 0) };
	struct execution execution;

	execution_begin(&execution, program, surroundings);

	int outcome = run_function(&execution, 0, arguments, result);

	execution_end(&execution);
	return outcome;
}
