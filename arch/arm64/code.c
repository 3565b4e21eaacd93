/* Follows addresses from `adrp` through `add`, `mov` and the loads and stores that use them. */
#include "arch/code.h"

#include <string.h>

#include "arch/paging.h"

#define FIRST_CALLEE_SAVED 19
#define ZERO_OR_STACK 31

struct scan {
	gva_t held[32]; /* 0 where a register holds no known address */
	struct code_facts *out;
};

static unsigned int target_of(uint32_t word)
{
	return bits_field(word, 4, 0);
}

static unsigned int base_of(uint32_t word)
{
	return bits_field(word, 9, 5);
}

static void add_immediate(struct scan *scan, uint32_t word)
{
	uint64_t amount = bits_field(word, 21, 10) << (12 * bits_field(word, 22, 22));
	gva_t base = scan->held[base_of(word)];
	gva_t sum = base ? base + amount : 0;

	code_note(scan->out, base ? CODE_ADDRESS : CODE_CONSTANT, base ? sum : amount, 0);
	scan->held[target_of(word)] = sum;
}

static void load_or_store(struct scan *scan, uint32_t word, int64_t offset, bool load)
{
	gva_t base = scan->held[base_of(word)];

	if (base)
		code_note(scan->out, load ? CODE_LOAD : CODE_STORE, base + offset, 0);
	if (load)
		scan->held[target_of(word)] = 0;
}

/* The forms with a 9-bit offset: unscaled, post-indexed and pre-indexed. */
static void load_or_store_indexed(struct scan *scan, uint32_t word)
{
	int64_t offset = bits_signed(word, 20, 12);
	unsigned int form = bits_field(word, 11, 10);

	load_or_store(scan, word, form == 1 ? 0 : offset, bits_field(word, 23, 22));
	if ((form & 1) && scan->held[base_of(word)])
		scan->held[base_of(word)] += offset;
}

static void call(struct scan *scan, gva_t callee)
{
	if (scan->held[0])
		code_note(scan->out, CODE_ARGUMENT, scan->held[0], callee);
	memset(scan->held, 0, FIRST_CALLEE_SAVED * sizeof(scan->held[0]));
}

static void step(struct scan *scan, uint32_t word, gva_t pc)
{
	gva_t *target = &scan->held[target_of(word)];
	uint64_t relative = (uint64_t)bits_signed(word, 23, 5) * 4 + bits_field(word, 30, 29);

	if ((word & 0x9f000000) == 0x90000000) { /* adrp */
		*target = bits_between(pc, 63, 12) + (relative << 12);
	} else if ((word & 0x9f000000) == 0x10000000) { /* adr, which erratum 843419 leaves */
		*target = pc + relative;
	} else if ((word & 0x7f800000) == 0x11000000) {
		add_immediate(scan, word);
	} else if ((word & 0xffe0ffe0) == 0xaa0003e0) { /* mov */
		*target = scan->held[bits_field(word, 20, 16)];
	} else if ((word & 0x7f800000) == 0x52800000) { /* movz */
		code_note(scan->out, CODE_CONSTANT,
			  bits_field(word, 20, 5) << (16 * bits_field(word, 22, 21)), 0);
		*target = 0;
	} else if ((word & 0x3f000000) == 0x39000000) { /* ldr, str with a scaled offset */
		load_or_store(scan, word, (int64_t)(bits_field(word, 21, 10) << (word >> 30)),
			      bits_field(word, 23, 22));
	} else if ((word & 0x3f200000) == 0x38000000) {
		load_or_store_indexed(scan, word);
	} else if ((word & 0xffc00000) == 0xa9400000) { /* ldp */
		load_or_store(scan, word, 8 * bits_signed(word, 21, 15), true);
		scan->held[bits_field(word, 14, 10)] = 0;
	} else if ((word & 0xfc000000) == 0x94000000) { /* bl */
		call(scan, pc + 4 * bits_signed(word, 25, 0));
	} else if ((word & 0x1c000000) == 0x10000000 || (word & 0x0e000000) == 0x0a000000 ||
		   (word & 0x0a400000) == 0x08400000 || (word & 0xfff00000) == 0xd5300000) {
		*target = 0; /* other arithmetic, other loads, mrs */
	}
	scan->held[ZERO_OR_STACK] = 0;
}

static void scan_code(const uint8_t *code, size_t size, gva_t address, struct code_facts *out)
{
	struct scan scan = { .out = out };

	for (size_t at = 0; at + 4 <= size; at += 4) {
		uint32_t word;

		memcpy(&word, code + at, 4);
		step(&scan, word, address + at);
	}
}

static struct instruction decode_first(const uint8_t *code, size_t size)
{
	return (struct instruction){ .size = 4 };
}

const struct arch_code code_arm64 = { .decode = decode_first, .scan = scan_code };
