/* Follows addresses from `auipc` through `addi`, `mv` and the loads and stores that use them. */
#include "arch/code.h"

#include <string.h>

#include "arch/paging.h"

#define REGISTER_A0 10
#define FIRST_COMPRESSED_REGISTER 8

enum opcode {
	OPCODE_LOAD = 0x03,
	OPCODE_IMMEDIATE = 0x13,
	OPCODE_AUIPC = 0x17,
	OPCODE_STORE = 0x23,
	OPCODE_LUI = 0x37,
	OPCODE_BRANCH = 0x63,
	OPCODE_JALR = 0x67,
	OPCODE_JAL = 0x6f,
};

/* The three function bits, then the quadrant. */
enum compressed_opcode {
	COMPRESSED_LW = 010,
	COMPRESSED_LD = 014,
	COMPRESSED_LI = 011,
	COMPRESSED_LUI = 015,
	COMPRESSED_LDSP = 016,
	COMPRESSED_MOVE = 022,
};

struct scan {
	gva_t held[32]; /* 0 where a register holds no known address */
	struct code_facts *out;
};

static gva_t note_use(struct scan *scan, enum code_use use, gva_t base, int64_t offset)
{
	if (!base)
		return 0;
	code_note(scan->out, use, base + offset, 0);
	return base + offset;
}

static void call(struct scan *scan, gva_t callee)
{
	if (scan->held[REGISTER_A0])
		code_note(scan->out, CODE_ARGUMENT, scan->held[REGISTER_A0], callee);
	memset(&scan->held[REGISTER_A0], 0, 8 * sizeof(scan->held[0]));
}

static int64_t jump_offset(uint32_t word)
{
	return bits_signed(word, 31, 31) * (1 << 20) + (int64_t)(bits_between(word, 19, 12) |
								 bits_field(word, 20, 20) << 11 |
								 bits_field(word, 30, 21) << 1);
}

static void step(struct scan *scan, uint32_t word, gva_t pc)
{
	gva_t base = scan->held[bits_field(word, 19, 15)];
	unsigned int target = bits_field(word, 11, 7);
	int64_t upper = bits_signed(word, 31, 12) * 4096;
	int64_t lower = bits_signed(word, 31, 20);
	gva_t result = 0;

	switch (bits_field(word, 6, 0)) {
	case OPCODE_AUIPC:
		result = pc + upper;
		break;
	case OPCODE_LUI:
		code_note(scan->out, CODE_CONSTANT, upper, 0);
		break;
	case OPCODE_IMMEDIATE:
		if (!bits_field(word, 14, 12))
			result = note_use(scan, CODE_ADDRESS, base, lower);
		break;
	case OPCODE_LOAD:
		note_use(scan, CODE_LOAD, base, lower);
		break;
	case OPCODE_STORE:
		note_use(scan, CODE_STORE, base, bits_signed(word, 31, 25) * 32 + target);
		return;
	case OPCODE_BRANCH:
		return;
	case OPCODE_JALR:
		call(scan, base + lower);
		break;
	case OPCODE_JAL:
		call(scan, pc + jump_offset(word));
		break;
	default:
		break;
	}
	scan->held[target] = target ? result : 0;
}

static void load_compressed(struct scan *scan, uint16_t half, uint64_t other_offset_bits)
{
	note_use(scan, CODE_LOAD, scan->held[FIRST_COMPRESSED_REGISTER + bits_field(half, 9, 7)],
		 (int64_t)(bits_field(half, 12, 10) << 3 | other_offset_bits));
	scan->held[FIRST_COMPRESSED_REGISTER + bits_field(half, 4, 2)] = 0;
}

static void step_compressed(struct scan *scan, uint16_t half)
{
	gva_t *target = &scan->held[bits_field(half, 11, 7)];
	unsigned int low = bits_field(half, 6, 2);

	switch (bits_field(half, 15, 13) << 2 | bits_field(half, 1, 0)) {
	case COMPRESSED_LW:
		load_compressed(scan, half,
				bits_field(half, 6, 6) << 2 | bits_field(half, 5, 5) << 6);
		break;
	case COMPRESSED_LD:
		load_compressed(scan, half, bits_field(half, 6, 5) << 6);
		break;
	case COMPRESSED_LUI:
		code_note(scan->out, CODE_CONSTANT, (bits_signed(half, 12, 12) * 32 + low) * 4096,
			  0);
		*target = 0;
		break;
	case COMPRESSED_LI:
	case COMPRESSED_LDSP:
		*target = 0;
		break;
	case COMPRESSED_MOVE:
		if (low)
			*target = bits_field(half, 12, 12) ? 0 : scan->held[low];
		break;
	default:
		break;
	}
	scan->held[0] = 0;
}

static void scan_code(const uint8_t *code, size_t size, gva_t address, struct code_facts *out)
{
	struct scan scan = { .out = out };

	for (size_t at = 0; at + 2 <= size;) {
		size_t length = (code[at] & 3) == 3 ? 4 : 2;
		uint32_t word = 0;

		if (at + length > size)
			break;
		memcpy(&word, code + at, length);
		if (length == 4)
			step(&scan, word, address + at);
		else
			step_compressed(&scan, word);
		at += length;
	}
}

static struct instruction decode_first(const uint8_t *code, size_t size)
{
	enum {
		OPCODE_ATOMIC = 0x2f,
		LOAD_RESERVED = 2,
		STORE_CONDITIONAL = 3
	};
	bool is_atomic = size >= 4 && (code[0] & 0x7f) == OPCODE_ATOMIC;

	return (struct instruction){ (code[0] & 3) == 3 ? 4 : 2,
				     is_atomic && code[3] >> 3 == LOAD_RESERVED,
				     is_atomic && code[3] >> 3 == STORE_CONDITIONAL };
}

const struct arch_code code_riscv64 = { .decode = decode_first, .scan = scan_code };
