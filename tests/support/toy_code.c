#include "tests/support/toy_code.h"

#include <string.h>

#define X86_CALL 0xe8
#define X86_JUMP 0xe9
#define X86_SIZE 5

#define ARM_NOP 0xd503201fU
#define ARM_SAVE_LINK 0xaa1e03e9U /* mov x9, x30 */
#define ARM_BL 0x25U /* in the top six bits */
#define ARM_B 0x05U
#define ARM_CBNZ_X17 0xb5000051U

#define RISCV_NOP 0x13U
#define RISCV_AUIPC 0x17U
#define RISCV_JALR 0x67U
#define RISCV_BNEZ_T1 0x00031463U
#define RISCV_RA 1
#define RISCV_T0 5

static const uint8_t x86_nop[X86_SIZE] = { 0x0f, 0x1f, 0x44, 0x00, 0x00 };
static const struct toy_branch garbage = { .kind = TOY_GARBAGE }, none = { .kind = TOY_NO_BRANCH };

static uint32_t word_at(const uint8_t *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

static void put_word(uint8_t *bytes, uint32_t word)
{
	memcpy(bytes, &word, sizeof(word));
}

static void encode_pair(uint32_t distance, uint32_t link, uint8_t *bytes)
{
	put_word(bytes, (distance + 0x800) >> 12 << 12 | link << 7 | RISCV_AUIPC);
	put_word(bytes + 4, distance << 20 | link << 15 | link << 7 | RISCV_JALR);
}

static struct toy_branch decode_pair(gva_t address, uint32_t link, const uint8_t *bytes)
{
	uint32_t first = word_at(bytes), second = word_at(bytes + 4);
	uint32_t base = first >> 7 & 31, written = second >> 7 & 31;

	if ((first & 0x7f) != RISCV_AUIPC || (second & 0x707f) != RISCV_JALR ||
	    (second >> 15 & 31) != base || (written && written != link))
		return garbage;
	return (struct toy_branch){ written ? TOY_CALLS : TOY_JUMPS,
				    address + (int32_t)(first >> 12 << 12) +
					    ((int32_t)second >> 20) };
}

static struct toy_branch decode_arm64(gva_t address, uint32_t word)
{
	if (word >> 26 != ARM_BL && word >> 26 != ARM_B)
		return garbage;
	return (struct toy_branch){ word >> 26 == ARM_BL ? TOY_CALLS : TOY_JUMPS,
				    address + 4 * ((int32_t)(word << 6) >> 6) };
}

static uint32_t arm64_call(gva_t address, gva_t target)
{
	return ARM_BL << 26 | ((target - address) / 4 & 0x3ffffff);
}

void toy_encode_call(enum arch_id arch, gva_t address, gva_t target, uint8_t *bytes)
{
	memset(bytes, TOY_BODY_BYTE, TOY_ENTRY_SIZE);
	if (arch == ARCH_ARM64) {
		put_word(bytes, arm64_call(address, target));
	} else if (arch == ARCH_RISCV64) {
		encode_pair(target - address, RISCV_RA, bytes);
	} else {
		bytes[0] = X86_CALL;
		put_word(bytes + 1, target - address - X86_SIZE);
	}
}

struct toy_branch toy_decode_call(enum arch_id arch, gva_t address, const uint8_t *bytes)
{
	if (arch == ARCH_ARM64)
		return decode_arm64(address, word_at(bytes));
	if (arch == ARCH_RISCV64)
		return decode_pair(address, RISCV_RA, bytes);
	if (bytes[0] != X86_CALL && bytes[0] != X86_JUMP)
		return garbage;
	return (struct toy_branch){ bytes[0] == X86_CALL ? TOY_CALLS : TOY_JUMPS,
				    address + X86_SIZE + (int32_t)word_at(bytes + 1) };
}

void toy_encode_entry(const struct toy_options *options, gva_t function, gva_t target, bool on,
		      uint8_t *bytes)
{
	if (options->arch == ARCH_ARM64) {
		put_word(bytes, ARM_SAVE_LINK);
		put_word(bytes + 4, on ? arm64_call(function + 4, target) : ARM_NOP);
	} else if (options->arch == ARCH_RISCV64) {
		encode_pair(target - function, RISCV_T0, bytes);
		if (!on)
			put_word(bytes + 4, RISCV_NOP);
		if (!on && !options->literals)
			put_word(bytes, RISCV_NOP);
	} else {
		toy_encode_call(ARCH_X86_64, function, target, bytes);
		if (!on)
			memcpy(bytes, x86_nop, sizeof(x86_nop));
	}
}

struct toy_branch toy_decode_entry(enum arch_id arch, gva_t function, const uint8_t *bytes)
{
	uint32_t first = word_at(bytes), second = word_at(bytes + 4);

	if (arch == ARCH_X86_64)
		return memcmp(bytes, x86_nop, sizeof(x86_nop)) ?
			       toy_decode_call(arch, function, bytes) :
			       none;
	if (arch == ARCH_ARM64) {
		if (first != ARM_SAVE_LINK)
			return garbage;
		return second == ARM_NOP ? none : decode_arm64(function + 4, second);
	}
	if (second != RISCV_NOP)
		return decode_pair(function, RISCV_T0, bytes);
	return first == RISCV_NOP || (first & 0xfff) == (RISCV_T0 << 7 | RISCV_AUIPC) ? none :
											garbage;
}

size_t toy_site_offset(const struct toy_options *options)
{
	return options->arch == ARCH_ARM64 || options->literals ? 4 : 0;
}

uint32_t toy_direct_test(enum arch_id arch)
{
	return arch == ARCH_ARM64 ? ARM_CBNZ_X17 : RISCV_BNEZ_T1;
}
