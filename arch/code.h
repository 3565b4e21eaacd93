/*
 * Reads the addresses and constants out of a function's code, for what neither symbols nor types
 * tell. The code is read once from top to bottom without following branches, so the results are
 * candidates: check them against what lies there.
 */
#pragma once

#include "arch/arch.h"

enum code_use {
	CODE_CONSTANT, /* a number that is added to something or put in a register */
	CODE_ADDRESS, /* an address that is put in a register */
	CODE_LOAD,
	CODE_STORE,
	CODE_ARGUMENT, /* an address that is the first argument of a call to `callee` */
};

struct code_fact {
	enum code_use use;
	uint64_t value;
	gva_t callee;
};

#define CODE_MAX_FACTS 256

struct code_facts {
	struct code_fact items[CODE_MAX_FACTS];
	size_t count;
};

#define CODE_LONGEST_INSTRUCTION 15

struct instruction {
	uint8_t size; /* 0 if it is not known */
	/* riscv64: it begins or ends an atomic sequence. arm64's kernel keeps kprobes out of its
	 * own. */
	bool reserves;
	bool releases;
};

struct instruction instruction_of_x86_64(const uint8_t *code, size_t size);

struct arch_code {
	/* The first in these bytes, of which there is at least one. */
	struct instruction (*decode)(const uint8_t *code, size_t size);
	/* Appends to `out`, in the order of the code, until it is full. */
	void (*scan)(const uint8_t *code, size_t size, gva_t address, struct code_facts *out);
};

extern const struct arch_code code_arm64, code_riscv64, code_x86_64;

static inline void code_note(struct code_facts *facts, enum code_use use, uint64_t value,
			     gva_t callee)
{
	if (facts->count < CODE_MAX_FACTS)
		facts->items[facts->count++] = (struct code_fact){ use, value, callee };
}
