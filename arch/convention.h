/* A CPU's calling convention for integers and aggregates, and the frames that Linux builds. */
#pragma once

#include "arch/arch.h"

struct arch_convention {
	/* Aggregates over two words, or with misaligned members, are copied to the stack. */
	bool copies_to_stack;
	bool splits_pairs; /* a two-word value may take the last register and a stack word */
	bool aligns_pairs; /* a 16-byte aligned value starts in an even register */
	bool skips_padding; /* a word that holds only padding takes no register */
	bool aligns_by_members; /* a struct's own `aligned` attribute does not count */
	bool backfills; /* registers stay available after a value has gone to the stack */
	bool result_pointer_is_argument; /* for a result in memory */

	/* From a frame pointer to its record: the caller's frame pointer, then a return address. */
	int frame_record;
	/* An ftrace record holds the start of its function, or the address this far behind it. */
	unsigned int site_offset;
	/* An instruction that may come first and move the site on by its 4 bytes, or 0. */
	uint32_t landing_pad;
};

extern const struct arch_convention convention_arm64, convention_riscv64, convention_x86_64;

struct passed_shape {
	uint32_t size;
	uint32_t alignment;
	bool misaligned; /* it has a member off its natural alignment */
	uint32_t padding; /* bytes behind its last member */
	uint32_t own_alignment; /* if it has more than its members give it */
};

/* Argument words are the argument registers in order, then the words on the stack. */
struct value_place {
	uint32_t word;
	uint32_t words; /* 0 if the value is empty or passed by reference */
	bool by_reference; /* `word` points to it */
};

/* What a call's arguments have used so far. Start with zeros. */
struct argument_cursor {
	uint32_t registers;
	uint32_t stack_words;
};

/*
 * Call this first. `words` counts result registers. For a result in memory, `word` is the argument
 * that points to it, if the convention makes that an argument.
 */
struct value_place convention_place_result(const struct arch *arch, struct argument_cursor *cursor,
					   struct passed_shape shape);
struct value_place convention_place_argument(const struct arch *arch,
					     struct argument_cursor *cursor,
					     struct passed_shape shape);
