/* Checks a program's instructions, and looks up what they name. */
#include "vmm/bpf/program.h"

#include "vmm/base/error.h"
#include "vmm/bpf/instructions.h"
#include "vmm/bpf/map_kind.h"

#define MOST_INSTRUCTIONS 1000000

#define refuse(number, ...) (error_of(ERROR_USAGE, __VA_ARGS__), -(number))

static bool is_valid_arithmetic(const struct bpf_insn *instruction)
{
	bool is_wide = BPF_CLASS(instruction->code) == BPF_ALU64;
	bool has_register = BPF_SRC(instruction->code) == BPF_X;
	int variant = instruction->off, bits = instruction->imm;

	switch (BPF_OP(instruction->code)) {
	case BPF_DIV:
	case BPF_MOD:
		return variant == 0 || variant == 1;
	case BPF_MOV:
		return !variant || (has_register &&
				    (variant == 8 || variant == 16 || (is_wide && variant == 32)));
	case BPF_NEG:
		return !variant && !has_register;
	case BPF_END:
		return !variant && !(is_wide && has_register) &&
		       (bits == 16 || bits == 32 || bits == 64);
	default:
		return !variant && BPF_OP(instruction->code) < BPF_END;
	}
}

static bool is_valid_jump(const struct bpf_insn *instruction)
{
	bool is_wide = BPF_CLASS(instruction->code) == BPF_JMP;
	bool has_register = BPF_SRC(instruction->code) == BPF_X;

	switch (BPF_OP(instruction->code)) {
	case BPF_JA:
		return !has_register;
	case BPF_CALL:
		return is_wide &&
		       instruction->src_reg <= (has_register ? 0 : BPF_PSEUDO_KFUNC_CALL);
	case BPF_EXIT:
	case JUMP_MAY_GOTO:
		return is_wide && !has_register && !instruction->src_reg;
	default:
		return BPF_OP(instruction->code) < JUMP_MAY_GOTO;
	}
}

static bool is_valid_atomic(const struct bpf_insn *instruction)
{
	bool is_word = instruction_access_size(instruction) >= sizeof(uint32_t);

	switch (instruction->imm) {
	case ATOMIC_LOAD_ACQUIRE:
		return instruction->dst_reg != BPF_REG_10;
	case ATOMIC_STORE_RELEASE:
		return true;
	case BPF_ADD:
	case BPF_AND:
	case BPF_OR:
	case BPF_XOR:
	case BPF_CMPXCHG:
		return is_word;
	case BPF_ADD | BPF_FETCH:
	case BPF_AND | BPF_FETCH:
	case BPF_OR | BPF_FETCH:
	case BPF_XOR | BPF_FETCH:
	case BPF_XCHG:
		return is_word && instruction->src_reg != BPF_REG_10;
	default:
		return false;
	}
}

static bool is_valid(const struct bpf_insn *instruction)
{
	unsigned int mode = BPF_MODE(instruction->code);
	bool may_set = instruction->dst_reg != BPF_REG_10;

	if (instruction->dst_reg >= REGISTER_COUNT || instruction->src_reg >= REGISTER_COUNT)
		return false;
	switch (BPF_CLASS(instruction->code)) {
	case BPF_ALU:
	case BPF_ALU64:
		return may_set && is_valid_arithmetic(instruction);
	case BPF_LD:
		return may_set && instruction->code == WIDE_LOAD;
	case BPF_LDX:
		return may_set && (mode == BPF_MEM || (mode == MODE_SIGNED_LOAD &&
						       BPF_SIZE(instruction->code) != BPF_DW));
	case BPF_ST:
		return mode == BPF_MEM;
	case BPF_STX:
		return mode == BPF_MEM || (mode == BPF_ATOMIC && is_valid_atomic(instruction));
	default:
		return is_valid_jump(instruction);
	}
}

/* Only the second half of a wide load has no opcode. */
static int check_target(const struct program *program, size_t from, int32_t distance)
{
	uint64_t target = from + 1 + distance;

	if (target >= program->count || !program->instructions[target].code)
		return refuse(EINVAL, "it leads to no instruction");
	return 0;
}

/* Its index among the program's maps, or a negative errno. */
static int hold_map(struct program *program, const struct program_names *names, int descriptor)
{
	struct bpfmap *map = names->map(names->context, descriptor);

	if (!map)
		return refuse(EBADF, "descriptor %d is no map", descriptor);
	for (size_t i = 0; i < program->map_count; i++) {
		if (program->maps[i].map == map)
			return i;
	}
	if (program->map_count == PROGRAM_MOST_MAPS)
		return refuse(E2BIG, "a program may use at most %d maps", PROGRAM_MOST_MAPS);

	/* Values lie as far apart as they can, so that a step past one does not reach the next. */
	unsigned int number_bits = 64 - __builtin_clzll(map->value_count | 1);

	program->maps[program->map_count] =
		(struct program_map){ bpfmap_hold(map), POINTER_OFFSET_BITS - number_bits };
	return program->map_count++;
}

static int resolve_map(struct program *program, const struct program_names *names,
		       const struct bpf_insn *halves, uint64_t *number)
{
	int index = hold_map(program, names, halves[0].imm);

	if (index < 0)
		return index;
	if (halves->src_reg == BPF_PSEUDO_MAP_FD) {
		*number = pointer_to(REGION_MAPS, index);
		return 0;
	}

	const struct bpfmap_shape *shape = &program->maps[index].map->shape;
	uint32_t offset = halves[1].imm;

	if (shape->type != BPF_MAP_TYPE_ARRAY || shape->max_entries != 1 ||
	    offset >= shape->value_size)
		return refuse(EINVAL, "the %s has no variable at offset %u", map_title(shape),
			      offset);
	*number = pointer_to(REGION_VALUES + index, offset);
	return 0;
}

static int resolve_number(struct program *program, const struct program_names *names, size_t at,
			  uint64_t *number)
{
	const struct bpf_insn *halves = &program->instructions[at];

	switch (halves->src_reg) {
	case 0:
		*number = (uint32_t)halves[0].imm | (uint64_t)halves[1].imm << 32;
		return 0;
	case BPF_PSEUDO_MAP_FD:
	case BPF_PSEUDO_MAP_VALUE:
		return resolve_map(program, names, halves, number);
	case BPF_PSEUDO_BTF_ID:
		*number = names->address(names->context, halves[0].imm, halves[1].imm);
		if (!*number)
			return refuse(ENOENT, "the guest's symbols lack what has the BTF id %u",
				      halves->imm);
		return 0;
	case BPF_PSEUDO_FUNC:
		*number = pointer_to(REGION_FUNCTIONS, (uint32_t)(at + 1 + halves->imm));
		return check_target(program, at, halves->imm);
	default:
		return refuse(EINVAL, "64-bit loads of kind %d are not supported", halves->src_reg);
	}
}

static int link_wide_load(struct program *program, const struct program_names *names, size_t at)
{
	struct bpf_insn *halves = &program->instructions[at];
	uint64_t number = 0;

	if (at + 1 == program->count || halves[1].code || halves[1].dst_reg || halves[1].src_reg)
		return refuse(EINVAL, "a 64-bit load lacks its second half");

	int result = resolve_number(program, names, at, &number);

	halves[0].imm = number;
	halves[1].imm = number >> 32;
	return result;
}

static int link_call(struct program *program, const struct program_names *names, size_t at)
{
	struct bpf_insn *call = &program->instructions[at];

	if (call->src_reg == BPF_PSEUDO_CALL)
		return check_target(program, at, call->imm);
	if (call->src_reg == BPF_PSEUDO_KFUNC_CALL) {
		/* With an offset it is a module's function, and its id means something else. */
		uint32_t helper = call->off ? 0 : names->kfunc(names->context, call->imm);

		if (helper)
			*call = (struct bpf_insn){ .code = call->code, .imm = helper };
	}
	return 0;
}

static int link_instruction(struct program *program, const struct program_names *names, size_t at)
{
	const struct bpf_insn *instruction = &program->instructions[at];
	unsigned int class = BPF_CLASS(instruction->code), operation = BPF_OP(instruction->code);

	if (!is_valid(instruction))
		return refuse(EINVAL, "the opcode %#04x is unknown, or has wrong operands",
			      instruction->code);
	if (instruction->code == WIDE_LOAD)
		return link_wide_load(program, names, at);
	if ((class != BPF_JMP && class != BPF_JMP32) || operation == BPF_EXIT)
		return 0;
	if (operation == BPF_CALL)
		return link_call(program, names, at);
	return check_target(program, at, instruction_distance(instruction));
}

static int link_program(struct program *program, const struct program_names *names)
{
	for (size_t at = 0; at < program->count; at++) {
		int result = link_instruction(program, names, at);

		if (result) {
			error_context("instruction %zu", at);
			return result;
		}
		at += program->instructions[at].code == WIDE_LOAD;
	}

	unsigned int last = program->instructions[program->count - 1].code;

	if (last != (BPF_JMP | BPF_EXIT) && last != (BPF_JMP | BPF_JA) &&
	    last != (BPF_JMP32 | BPF_JA))
		return refuse(EINVAL, "the last instruction is no exit and no jump");
	return 0;
}

int program_load(const struct bpf_insn *instructions, size_t count,
		 const struct program_names *names, struct program **out)
{
	if (!count || count > MOST_INSTRUCTIONS)
		return refuse(E2BIG, "a program has 1 to %d instructions, not %zu",
			      MOST_INSTRUCTIONS, count);

	struct program *program = allocate(1, sizeof(*program) + count * sizeof(*instructions));

	if (!program)
		return -ENOMEM;
	program->count = count;
	memcpy(program->instructions, instructions, count * sizeof(*instructions));

	int result = link_program(program, names);

	if (result)
		program_free(program);
	else
		*out = program;
	return result;
}

void program_free(struct program *program)
{
	for (size_t i = 0; program && i < program->map_count; i++)
		bpfmap_release(program->maps[i].map);
	free(program);
}
