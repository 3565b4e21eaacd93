#include "arch/convention.h"

#define WORD 8
#define PAIR 16

static bool is_in_memory(const struct arch *arch, struct passed_shape shape)
{
	return shape.size > PAIR || (shape.misaligned && arch->convention->copies_to_stack);
}

static uint32_t words_of(struct passed_shape shape)
{
	return ((uint64_t)shape.size + WORD - 1) / WORD;
}

static uint32_t registers_for(const struct arch *arch, struct passed_shape shape)
{
	if (arch->convention->skips_padding)
		shape.size -= shape.padding;
	return words_of(shape);
}

static uint32_t alignment_of(const struct arch *arch, struct passed_shape shape)
{
	if (arch->convention->aligns_by_members || shape.own_alignment < shape.alignment)
		return shape.alignment;
	return shape.own_alignment;
}

struct value_place convention_place_result(const struct arch *arch, struct argument_cursor *cursor,
					   struct passed_shape shape)
{
	if (!is_in_memory(arch, shape))
		return (struct value_place){ .words = registers_for(arch, shape) };
	cursor->registers += arch->convention->result_pointer_is_argument;
	return (struct value_place){ .by_reference = true };
}

static struct value_place place_on_stack(const struct arch *arch, struct argument_cursor *cursor,
					 struct passed_shape shape)
{
	uint32_t unit = alignment_of(arch, shape) / WORD;

	if (unit > 1)
		cursor->stack_words += -cursor->stack_words % unit;

	struct value_place place = { .word = arch->argument_registers + cursor->stack_words,
				     .words = words_of(shape) };

	cursor->stack_words += place.words;
	if (!arch->convention->backfills)
		cursor->registers = arch->argument_registers;
	return place;
}

static struct value_place place_small(const struct arch *arch, struct argument_cursor *cursor,
				      struct passed_shape shape)
{
	if (arch->convention->aligns_pairs && alignment_of(arch, shape) >= PAIR)
		cursor->registers += cursor->registers % 2;

	struct value_place place = { .word = cursor->registers,
				     .words = registers_for(arch, shape) };
	uint32_t left = arch->argument_registers - cursor->registers;

	if (place.words <= left) {
		cursor->registers += place.words;
	} else if (left && arch->convention->splits_pairs) {
		cursor->registers += left;
		cursor->stack_words += place.words - left;
	} else {
		place = place_on_stack(arch, cursor, shape);
	}
	return place;
}

struct value_place convention_place_argument(const struct arch *arch,
					     struct argument_cursor *cursor,
					     struct passed_shape shape)
{
	const struct passed_shape pointer = { .size = WORD, .alignment = WORD };

	if (!is_in_memory(arch, shape))
		return place_small(arch, cursor, shape);
	if (arch->convention->copies_to_stack)
		return place_on_stack(arch, cursor, shape);
	return (struct value_place){ .word = place_small(arch, cursor, pointer).word,
				     .by_reference = true };
}
