/* The length of an x86-64 instruction, but for the vector extensions, which kernels' C code lacks.
 */
#include <string.h>

#include "arch/code.h"

#define LONGEST CODE_LONGEST_INSTRUCTION
#define OPERAND_SIZE_PREFIX 0x66
#define ADDRESS_SIZE_PREFIX 0x67

/*
 * What follows each opcode.
 *   .     nothing                  m     a ModRM byte
 *   1-4   so many bytes            M, Z  that, and an immediate as for 1 and z
 *   z     2 or 4 bytes             t, T  the same, but only TEST has the immediate
 *   v     2, 4 or 8 bytes          e     an opcode of the second map
 *   a     an address               E, F  one more opcode, and then as for m and M
 *   p, r  it is a prefix, or REX   x     unknown
 */
static const char first_map[] = "mmmm1zxxmmmm1zxe"
				"mmmm1zxxmmmm1zxx"
				"mmmm1zpxmmmm1zpx"
				"mmmm1zpxmmmm1zpx"
				"rrrrrrrrrrrrrrrr"
				"................"
				"xxxmppppzZ1M...."
				"1111111111111111"
				"MZxMmmmmmmmmmmmm"
				"..........x....."
				"aaaa....1z......"
				"11111111vvvvvvvv"
				"MM2.xxMZ3.2..1x."
				"mmmmxxx.mmmmmmmm"
				"1111111144x1...."
				"p.pp..tT......mm";
static const char second_map[] = "mmmmx.....x.xm.x"
				 "mmmmmmmmmmmmmmmm"
				 "mmmmxxxxmmmmmmmm"
				 "......x.ExFxxxxx"
				 "mmmmmmmmmmmmmmmm"
				 "mmmmmmmmmmmmmmmm"
				 "mmmmmmmmmmmmmmmm"
				 "MMMMmmm.mmxxmmmm"
				 "4444444444444444"
				 "mmmmmmmmmmmmmmmm"
				 "...mMmxx...mMmmm"
				 "mmmmmmmmmmMmmmmm"
				 "mmMmMMMm........"
				 "mmmmmmmmmmmmmmmm"
				 "mmmmmmmmmmmmmmmm"
				 "mmmmmmmmmmmmmmmm";
_Static_assert(sizeof(first_map) == 257 && sizeof(second_map) == 257, "");

struct prefixes {
	bool short_operand;
	bool short_address;
	bool wide;
};

/* With its SIB byte and its displacement. */
static size_t size_of_modrm(const uint8_t *bytes)
{
	unsigned int mode = bytes[0] >> 6, memory = bytes[0] & 7;
	bool has_sib = mode != 3 && memory == 4;
	bool lacks_base = !mode && (has_sib ? bytes[1] & 7 : memory) == 5;

	return 1 + has_sib + (mode == 1) + 4 * (mode == 2 || lacks_base);
}

static size_t size_of_operands(char form, const uint8_t *bytes, struct prefixes prefixes)
{
	size_t full = prefixes.short_operand && !prefixes.wide ? 2 : 4;
	bool is_test = (bytes[0] >> 3 & 7) < 2;

	switch (form) {
	case '.':
		return 0;
	case 'z':
		return full;
	case 'v':
		return prefixes.wide ? 8 : full;
	case 'a':
		return prefixes.short_address ? 4 : 8;
	case 'm':
	case 'M':
		return size_of_modrm(bytes) + (form == 'M');
	case 'Z':
		return size_of_modrm(bytes) + full;
	case 't':
	case 'T':
		return size_of_modrm(bytes) + is_test * (form == 't' ? 1 : full);
	case 'E':
	case 'F':
		return 1 + size_of_modrm(bytes + 1) + (form == 'F');
	default:
		return form - '0';
	}
}

struct instruction instruction_of_x86_64(const uint8_t *code, size_t size)
{
	uint8_t bytes[2 * LONGEST] = { 0 };
	struct prefixes prefixes = { 0 };
	size_t at = 0;

	memcpy(bytes, code, size < LONGEST ? size : LONGEST);
	for (; strchr("pr", first_map[bytes[at]]); at++) {
		prefixes.short_operand |= bytes[at] == OPERAND_SIZE_PREFIX;
		prefixes.short_address |= bytes[at] == ADDRESS_SIZE_PREFIX;
		prefixes.wide = first_map[bytes[at]] == 'r' && bytes[at] & 8;
	}

	char form = first_map[bytes[at++]];

	if (form == 'e')
		form = second_map[bytes[at++]];
	if (form == 'x')
		return (struct instruction){ 0 };
	at += size_of_operands(form, bytes + at, prefixes);
	return (struct instruction){ .size = at <= LONGEST ? at : 0 };
}
