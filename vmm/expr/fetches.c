#include "vmm/expr/fetches.h"

#include "vmm/expr/evaluation.h"

#define LARGEST_FETCH (EXO_COPIES_WORDS * sizeof(uint64_t) / 2)

static int add_load(const struct expr_program *program, const struct node *load,
		    struct fetches *fetches);

/* Steps past what only adds a constant. */
static const struct node *base_of(const struct node *address, uint64_t *offset)
{
	while (address->width == 64) {
		const struct node *left = address->operands[0], *right = address->operands[1];

		if (address->operation == OP_ADD && right->operation == OP_CONSTANT)
			*offset += right->number;
		else if (address->operation == OP_SUBTRACT && right->operation == OP_CONSTANT)
			*offset -= right->number;
		else if (address->operation != OP_CONVERT)
			return address;
		address = left;
	}
	return NULL;
}

/* The number of the argument register that is all of this node, or -1. */
static int register_of(const struct expr_program *program, const struct node *node)
{
	uint64_t into = node->number - offsetof(struct call, words);

	if (node->operation != OP_FIELD || node->field || node->bit_offset || into % 8 ||
	    into / 8 >= kernel_arch(program->kernel)->argument_registers)
		return -1;
	return (int)(into / 8);
}

/*
 * Completes a fetch at this address and adds it, behind those that lead there. A process may have
 * a device among its addresses, so only what was passed as a pointer is followed into one.
 */
static int add(const struct expr_program *program, const struct node *address, struct fetch fetch,
	       struct fetches *fetches)
{
	const struct node *base = base_of(address, &fetch.offset);
	int from = -1;

	if (!base)
		return -1;
	if (base->operation == OP_CONSTANT) {
		from = EXO_FROM_NOTHING;
		fetch.offset += base->number;
	} else if (base->operation == OP_CURRENT) {
		from = EXO_FROM_TASK;
	} else if (base->operation == OP_LOAD && !base->bit_offset) {
		from = add_load(program, base, fetches);
	} else if ((from = register_of(program, base)) >= 0) {
		fetch.may_be_users = program->pointer_words >> from & 1;
	}
	fetch.from = from;
	return from < 0 ? -1 : fetches_add(fetches, fetch);
}

static int add_load(const struct expr_program *program, const struct node *load,
		    struct fetches *fetches)
{
	size_t size = load->width ? (load->bit_offset + load->width + 7U) / 8 : load->type.size;

	if (!size || size > LARGEST_FETCH)
		return -1;
	return add(program, load->operands[0], (struct fetch){ .size = size }, fetches);
}

static int add_string(const struct expr_program *program, const struct node *node,
		      struct fetches *fetches)
{
	const struct node *limit = node->operands[1];
	uint64_t most = MIN(limit ? limit->number : UINT64_MAX, STRING_ROOM - 1);

	if (limit && (limit->operation != OP_CONSTANT || !most))
		return -1;
	return add(program, node->operands[0],
		   (struct fetch){ .size = most + 1, .is_string = true }, fetches);
}

static bool add_all(const struct expr_program *program, const struct node *node,
		    struct fetches *fetches)
{
	if (!node)
		return true;
	if (node->operation == OP_LOAD)
		return add_load(program, node, fetches) >= 0;
	if (node->operation == OP_STRING_READ)
		return add_string(program, node, fetches) >= 0;
	return !node_reads_memory(node) && add_all(program, node->operands[0], fetches) &&
	       add_all(program, node->operands[1], fetches) &&
	       add_all(program, node->operands[2], fetches);
}

bool expr_fetches(const struct expr_program *program, struct fetches *fetches)
{
	return !program || add_all(program, program->value, fetches);
}

bool fetches_for_check(const struct expr_program *program, const struct node *address,
		       uint64_t offset, size_t size, struct check *check)
{
	struct fetches chain = { 0 };
	bool fits = add(program, address, (struct fetch){ offset, .size = size }, &chain) >= 0 &&
		    chain.count <= CHECK_LONGEST_CHAIN;

	if (fits) {
		check->source = CHECK_MEMORY;
		check->length = chain.count;
		memcpy(check->chain, chain.items, chain.count * sizeof(*chain.items));
	}
	free(chain.items);
	return fits;
}

size_t fetches_within_task(struct check *check)
{
	const struct fetch only = check->chain[0];
	size_t within = only.offset % sizeof(uint64_t);

	if (check->length != 1 || only.from != EXO_FROM_TASK || only.offset > UINT16_MAX ||
	    within + only.size > sizeof(uint64_t))
		return 0;
	*check = (struct check){ .source = CHECK_TASK, .word = only.offset - within };
	return within;
}
