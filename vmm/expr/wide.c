#include "vmm/expr/wide.h"

#include "vmm/expr/evaluate.h"
#include "vmm/expr/memo.h"

#define WIDTH 128

static unsigned __int128 read_wide(struct evaluation *eval, const struct node *node)
{
	unsigned __int128 number = 0;
	struct string kept;

	if (node->operation == OP_FIELD) {
		const char *bytes = evaluation_field(eval, node, &(size_t){ sizeof(number) });

		if (bytes)
			memcpy(&number, bytes, sizeof(number));
		return number;
	}
	if (eval->memo && memo_recall(eval, node, &(uint64_t){ 0 }, &kept))
		memcpy(&number, kept.bytes, sizeof(number));
	else
		evaluate_place(eval, node, &number, sizeof(number));
	return number;
}

static unsigned __int128 divide(struct evaluation *eval, const struct node *node,
				unsigned __int128 a, unsigned __int128 b)
{
	bool quotient = node->operation == OP_DIVIDE;

	if (!b)
		return evaluation_fail(eval, "division by zero");
	if (!node->is_signed)
		return quotient ? a / b : a % b;
	if ((__int128)b == -1)
		return quotient ? -a : 0;
	return quotient ? (__int128)a / (__int128)b : (__int128)a % (__int128)b;
}

static unsigned __int128 arithmetic(struct evaluation *eval, const struct node *node)
{
	unsigned __int128 a = evaluate_wide(eval, node->operands[0]);
	unsigned __int128 b = evaluate_wide(eval, node->operands[1]);

	switch (node->operation) {
	case OP_ADD:
		return a + b;
	case OP_SUBTRACT:
		return a - b;
	case OP_MULTIPLY:
		return a * b;
	case OP_DIVIDE:
	case OP_REMAINDER:
		return divide(eval, node, a, b);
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
		return evaluation_fail(eval, "shift count out of range");
	if (node->operation == OP_SHIFT_LEFT)
		return a << b;
	return node->is_signed ? (unsigned __int128)((__int128)a >> b) : a >> b;
}

unsigned __int128 evaluate_wide(struct evaluation *eval, const struct node *node)
{
	if (!node_is_wide(node)) {
		uint64_t number = evaluate_number(eval, node);

		return node->type.is_signed ? (unsigned __int128)(int64_t)number : number;
	}
	switch (node->operation) {
	case OP_CONSTANT: /* no literal is wide, so this is 0 or all ones */
		return (int64_t)node->number;
	case OP_FIELD:
	case OP_LOAD:
		return read_wide(eval, node);
	case OP_CONVERT:
		return evaluate_wide(eval, node->operands[0]);
	case OP_CHOICE:
		return evaluate_wide(
			eval, node->operands[evaluate_number(eval, node->operands[0]) ? 1 : 2]);
	default:
		return arithmetic(eval, node);
	}
}

bool evaluate_wide_comparison(struct evaluation *eval, const struct node *node)
{
	/* With the top bit turned over, signed numbers are in the order of unsigned ones. */
	unsigned __int128 bias = (unsigned __int128)node->is_signed << (WIDTH - 1);
	unsigned __int128 a = evaluate_wide(eval, node->operands[0]) ^ bias;
	unsigned __int128 b = evaluate_wide(eval, node->operands[1]) ^ bias;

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
