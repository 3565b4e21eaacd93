/* Evaluates __int128, apart from the rest so that ordinary numbers stay quick. */
#include "vmm/expr/program.h"

#define WIDTH 128

static unsigned __int128 read_wide(struct run *run, const struct node *node)
{
	unsigned __int128 number = 0;
	struct text kept;

	if (node->operation == OP_FIELD)
		memcpy(&number, (const char *)run->call + node->number, sizeof(number));
	else if (run->memo && run_recall(run, node, &(uint64_t){ 0 }, &kept))
		memcpy(&number, kept.bytes, sizeof(number));
	else
		run_read_place(run, node, &number, sizeof(number));
	return number;
}

static unsigned __int128 divide(struct run *run, const struct node *node, unsigned __int128 a,
				unsigned __int128 b)
{
	bool quotient = node->operation == OP_DIVIDE;

	if (!b)
		return run_fail(run, "division by zero");
	if (!node->is_signed)
		return quotient ? a / b : a % b;
	if ((__int128)b == -1)
		return quotient ? -a : 0;
	return quotient ? (__int128)a / (__int128)b : (__int128)a % (__int128)b;
}

static unsigned __int128 arithmetic(struct run *run, const struct node *node)
{
	unsigned __int128 a = run_wide(run, node->operands[0]);
	unsigned __int128 b = run_wide(run, node->operands[1]);

	switch (node->operation) {
	case OP_ADD:
		return a + b;
	case OP_SUBTRACT:
		return a - b;
	case OP_MULTIPLY:
		return a * b;
	case OP_DIVIDE:
	case OP_REMAINDER:
		return divide(run, node, a, b);
	case OP_BIT_AND:
		return a & b;
	case OP_BIT_OR:
		return a | b;
	case OP_BIT_XOR:
		return a ^ b;
	default:
		break;
	}
	if (b >= WIDTH)
		return run_fail(run, "shift count out of range");
	if (node->operation == OP_SHIFT_LEFT)
		return a << b;
	return node->is_signed ? (unsigned __int128)((__int128)a >> b) : a >> b;
}

unsigned __int128 run_wide(struct run *run, const struct node *node)
{
	if (!node_is_wide(node)) {
		uint64_t number = run_number(run, node);

		return node->type.is_signed ? (unsigned __int128)(int64_t)number : number;
	}
	switch (node->operation) {
	case OP_CONSTANT: /* no literal is wide, so this is 0 or all ones */
		return (int64_t)node->number;
	case OP_FIELD:
	case OP_LOAD:
		return read_wide(run, node);
	case OP_CONVERT:
		return run_wide(run, node->operands[0]);
	case OP_CHOICE:
		return run_wide(run, node->operands[run_number(run, node->operands[0]) ? 1 : 2]);
	default:
		return arithmetic(run, node);
	}
}

bool run_wide_comparison(struct run *run, const struct node *node)
{
	/* With the top bit turned over, signed numbers are in the order of unsigned ones. */
	unsigned __int128 bias = (unsigned __int128)node->is_signed << (WIDTH - 1);
	unsigned __int128 a = run_wide(run, node->operands[0]) ^ bias;
	unsigned __int128 b = run_wide(run, node->operands[1]) ^ bias;

	switch (node->operation) {
	case OP_EQUAL:
		return a == b;
	case OP_NOT_EQUAL:
		return a != b;
	case OP_LESS:
		return a < b;
	case OP_LESS_EQUAL:
		return a <= b;
	case OP_GREATER:
		return a > b;
	default:
		return a >= b;
	}
}
