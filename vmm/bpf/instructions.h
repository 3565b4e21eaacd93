/* A loaded program, and the tagged pointers that it works with. */
#pragma once

#include "vmm/bpf/program.h"

/* What older headers of the kernel lack. */
#define MODE_SIGNED_LOAD 0x80
#define JUMP_MAY_GOTO 0xe0
#define ATOMIC_LOAD_ACQUIRE 0x100
#define ATOMIC_STORE_RELEASE 0x110

#define WIDE_LOAD (BPF_LD | BPF_IMM | BPF_DW)
#define REGISTER_COUNT 11
#define PROGRAM_MOST_MAPS 64

/*
 * A pointer is a tag of 21 bits, a region of 7 and an offset of 36. No guest address has that tag,
 * even one with a tag of its own: x86-64 and riscv64 keep bit 56 clear in a user's and bit 63 set
 * in the kernel's, and arm64 keeps bits 52 to 55 equal. It is long, since
 * programs also follow words that are no address at all.
 */
#define POINTER_TAG (0x7b5ULL << 9 | 0x14d)
#define POINTER_TAG_SHIFT 43
#define POINTER_OFFSET_BITS 36

#define MOST_FRAMES 8
#define MOST_RESERVATIONS 8

enum region {
	/* These are windows: one stretch of memory each. 0 is none, to catch a step below the next.
	 */
	REGION_CONTEXT = 1,
	REGION_FRAMES,
	REGION_KEYS = REGION_FRAMES + MOST_FRAMES, /* that a frame lends to its callback */
	REGION_RESERVATIONS = REGION_KEYS + MOST_FRAMES,
	WINDOW_COUNT = REGION_RESERVATIONS + MOST_RESERVATIONS,

	REGION_FUNCTIONS = WINDOW_COUNT, /* the offset is an instruction's index */
	REGION_MAPS, /* the offset is an index into the program's */
	REGION_VALUES, /* one for each of those */
};

_Static_assert(REGION_VALUES + PROGRAM_MOST_MAPS <= 1 << (POINTER_TAG_SHIFT - POINTER_OFFSET_BITS),
	       "a region must fit in a pointer");
_Static_assert(4 * BPFMAP_MOST_BYTES <= 1ULL << POINTER_OFFSET_BITS, "so must a map, with gaps");

struct program_map {
	struct bpfmap *map;
	/* An offset is a value's number, shifted by this, and a place in that value. */
	unsigned int shift;
};

/*
 * All opcodes, registers and jumps are valid, and the last instruction does not go on. Wide loads
 * have their final numbers. A call of a kernel function that we have has become one of a helper.
 */
struct program {
	struct program_map maps[PROGRAM_MOST_MAPS];
	size_t map_count;
	size_t count;
	struct bpf_insn instructions[];
};

static inline uint64_t pointer_to(unsigned int region, uint64_t offset)
{
	return POINTER_TAG << POINTER_TAG_SHIFT | (uint64_t)region << POINTER_OFFSET_BITS | offset;
}

static inline bool pointer_is_tagged(uint64_t address)
{
	return address >> POINTER_TAG_SHIFT == POINTER_TAG;
}

/* 0 if it is not tagged. */
static inline unsigned int pointer_region(uint64_t address)
{
	return pointer_is_tagged(address) ? (address - pointer_to(0, 0)) >> POINTER_OFFSET_BITS : 0;
}

static inline uint64_t pointer_offset(uint64_t address)
{
	return address & ((1ULL << POINTER_OFFSET_BITS) - 1);
}

/* In bytes, of a load or store. */
static inline size_t instruction_access_size(const struct bpf_insn *instruction)
{
	static const uint8_t sizes[] = { [BPF_W] = 4, [BPF_H] = 2, [BPF_B] = 1, [BPF_DW] = 8 };

	return sizes[BPF_SIZE(instruction->code)];
}

/* Of a jump, from the next instruction. */
static inline int32_t instruction_distance(const struct bpf_insn *instruction)
{
	return instruction->code == (BPF_JMP32 | BPF_JA) ? instruction->imm : instruction->off;
}
