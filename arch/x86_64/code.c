/*
 * Without a disassembler there are no instruction boundaries, so this tries the few encodings that
 * matter at every byte. Most false matches give addresses far outside the kernel.
 */
#include "arch/code.h"

#include <string.h>

#define REX_W 0x48
#define OPCODE_COMPARE 0x3b
#define OPCODE_ARITHMETIC 0x81
#define OPCODE_STORE 0x89
#define OPCODE_LOAD 0x8b
#define OPCODE_MOVE_EDI 0xbf
#define OPCODE_MOVE_IMMEDIATE 0xc7
#define OPCODE_CALL 0xe8
#define MODRM_RDI 0xc7
#define MODRM_ADD_RELATIVE 0x05
#define MODRM_ADD_ABSOLUTE 0x04
#define LONGEST_MATCH 11

static int64_t immediate(const uint8_t *bytes)
{
	int32_t value;

	memcpy(&value, bytes, sizeof(value));
	return value;
}

static bool is_relative(uint8_t modrm)
{
	return (modrm & 0xc7) == 0x05;
}

static void scan_code(const uint8_t *code, size_t size, gva_t address, struct code_facts *out)
{
	gva_t argument = 0;

	for (size_t at = 0; at < size; at++) {
		uint8_t bytes[LONGEST_MATCH] = { 0 };
		gva_t pc = address + at;

		memcpy(bytes, code + at, size - at < sizeof(bytes) ? size - at : sizeof(bytes));
		if ((bytes[0] == OPCODE_LOAD || bytes[0] == OPCODE_COMPARE) &&
		    is_relative(bytes[1])) {
			code_note(out, CODE_LOAD, pc + 6 + immediate(bytes + 2), 0);
		} else if (bytes[0] == OPCODE_STORE && is_relative(bytes[1])) {
			code_note(out, CODE_STORE, pc + 6 + immediate(bytes + 2), 0);
		} else if ((bytes[0] & ~1) == REX_W && bytes[2] >= 0xc0 &&
			   (bytes[1] == OPCODE_MOVE_IMMEDIATE || bytes[1] == OPCODE_ARITHMETIC)) {
			code_note(out, CODE_ADDRESS, immediate(bytes + 3), 0);
			if (bytes[0] == REX_W && bytes[2] == MODRM_RDI)
				argument = immediate(bytes + 3);
			at += 6;
		} else if (bytes[0] == OPCODE_ARITHMETIC && bytes[1] == MODRM_ADD_RELATIVE) {
			code_note(out, CODE_CONSTANT, immediate(bytes + 6), 0);
		} else if (bytes[0] == OPCODE_ARITHMETIC && bytes[1] == MODRM_ADD_ABSOLUTE) {
			code_note(out, CODE_CONSTANT, immediate(bytes + 7), 0);
		} else if (bytes[0] == OPCODE_MOVE_EDI) {
			code_note(out, CODE_CONSTANT, immediate(bytes + 1), 0);
		} else if (bytes[0] == OPCODE_CALL && argument) {
			code_note(out, CODE_ARGUMENT, argument, pc + 5 + immediate(bytes + 1));
		}
	}
}

const struct arch_code code_x86_64 = { .decode = instruction_of_x86_64, .scan = scan_code };
