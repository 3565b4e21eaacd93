/* Evaluates scalars, and hands out a program's value. */
#include <inttypes.h>
#include <stdio.h>

#include "vmm/expr/evaluate.h"
#include "vmm/expr/memo.h"
#include "vmm/expr/string.h"
#include "vmm/expr/wide.h"

static struct evaluation evaluation_afresh(const struct evaluation *eval)
{
	return (struct evaluation){ .kernel = eval->kernel,
				    .call = eval->call,
				    .memo = eval->memo };
}

void evaluation_blame_pointer(struct evaluation *eval, const struct node *address)
{
	struct evaluation second = evaluation_afresh(eval);

	while (address->operation == OP_ADD)
		address = address->operands[0];
	if (address->type.kind != CTYPE_POINTER)
		return;

	gva_t pointer = evaluate_number(&second, address);

	if (!second.failure)
		evaluation_blame(eval, pointer);
}

static uint64_t extend(const struct node *node, uint64_t bits)
{
	return value_extend(bits, node->width, node->is_signed);
}

static uint64_t read_event_field(struct evaluation *eval, const struct node *node)
{
	size_t size = (node->bit_offset + node->width + 7) / 8;
	const char *bytes = evaluation_field(eval, node, &size);

	return bytes ? value_read_bits(bytes, node->bit_offset, node->width, node->is_signed) : 0;
}

static uint64_t read_field(const struct evaluation *eval, const struct node *node)
{
	const char *bytes = (const char *)eval->call + node->number;
	uint64_t word;

	if (node->bit_offset || node->number + sizeof(word) > sizeof(*eval->call))
		return value_read_bits(bytes, node->bit_offset, node->width, node->is_signed);
	memcpy(&word, bytes, sizeof(word));
	return extend(node, word);
}

bool evaluate_place(struct evaluation *eval, const struct node *node, void *to, size_t size)
{
	gva_t address = evaluate_number(eval, node->operands[0]);

	if (!eval->failure && !evaluation_read(eval, address, to, size))
		evaluation_blame_pointer(eval, node->operands[0]);
	return !eval->failure;
}

static uint64_t load(struct evaluation *eval, const struct node *node)
{
	uint8_t bytes[sizeof(uint64_t) + 1];
	uint64_t number;

	if (eval->memo && memo_recall(eval, node, &number, &(struct string){ 0 }))
		return number;
	if (!evaluate_place(eval, node, bytes, (node->bit_offset + node->width + 7) / 8))
		return 0;
	return value_read_bits(bytes, node->bit_offset, node->width, node->is_signed);
}

/* On some kernels the first variable lies at 0, so only a pointer that was read can be NULL. */
static gva_t relocate(struct evaluation *eval, const struct node *node)
{
	const struct per_cpu_bases *bases = node->data;
	const struct node *source = node->operands[0];
	gva_t pointer, base = 0;

	if (eval->memo && memo_recall(eval, node, &pointer, &(struct string){ 0 }))
		return pointer;
	pointer = evaluate_number(eval, source);

	uint64_t cpu = evaluate_number(eval, node->operands[1]);

	if (!eval->failure && !pointer && source->operation != OP_CONSTANT) {
		evaluation_fail(eval, "NULL pointer");
		evaluation_blame(eval, pointer);
	}
	if (cpu >= (uint64_t)bases->count)
		return evaluation_fail(eval, "no such CPU");
	evaluation_read(eval, bases->table + cpu * sizeof(base), &base, sizeof(base));
	return pointer + base;
}

/* `decisive` is the truth of one side that settles the answer: true for ||, false for &&. */
static bool logical(struct evaluation *eval, const struct node *node, bool decisive)
{
	if (eval->failure)
		return false;

	bool left = evaluate_number(eval, node->operands[0]);

	if (!eval->failure)
		return left == decisive ? decisive : evaluate_number(eval, node->operands[1]) != 0;

	struct evaluation second = evaluation_afresh(eval);

	if ((evaluate_number(&second, node->operands[1]) != 0) == decisive && !second.failure)
		eval->failure = NULL;
	else if (second.failure && second.kind > eval->kind)
		evaluation_take_failure(eval, &second);
	return decisive;
}

/* The most negative number divided by -1 wraps, like all other overflow, instead of trapping. */
static uint64_t divide(struct evaluation *eval, const struct node *node, uint64_t a, uint64_t b)
{
	bool quotient = node->operation == OP_DIVIDE;

	if (!b)
		return evaluation_fail(eval, "division by zero");
	if (!node->is_signed)
		return quotient ? a / b : a % b;
	if (b == UINT64_MAX)
		return quotient ? -a : 0;
	return quotient ? (int64_t)a / (int64_t)b : (int64_t)a % (int64_t)b;
}

static uint64_t shift(struct evaluation *eval, const struct node *node, uint64_t bits,
		      uint64_t count)
{
	if (count >= node->width)
		return evaluation_fail(eval, "shift count out of range");
	if (node->operation == OP_SHIFT_LEFT)
		return bits << count;
	return node->is_signed ? (uint64_t)((int64_t)bits >> count) : bits >> count;
}

static bool less(const struct node *node, uint64_t a, uint64_t b)
{
	return node->is_signed ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t binary(struct evaluation *eval, const struct node *node)
{
	const struct node *right = node->operands[1];
	uint64_t a = evaluate_number(eval, node->operands[0]);
	uint64_t b = right->operation == OP_CONSTANT ? right->number : evaluate_number(eval, right);

	switch (node->operation) {
	case OP_ADD:
		return extend(node, a + b);
	case OP_SUBTRACT:
		return extend(node, a - b);
	case OP_MULTIPLY:
		return extend(node, a * b);
	case OP_DIVIDE:
	case OP_REMAINDER:
		return extend(node, divide(eval, node, a, b));
	case OP_SHIFT_LEFT:
	case OP_SHIFT_RIGHT:
		return extend(node, shift(eval, node, a, b));
	case OP_BIT_AND:
		return extend(node, a & b);
	case OP_BIT_OR:
		return extend(node, a | b);
	case OP_BIT_XOR:
		return extend(node, a ^ b);
	case OP_EQUAL:
		return a == b;
	case OP_NOT_EQUAL:
		return a != b;
	case OP_LESS:
		return less(node, a, b);
	case OP_LESS_EQUAL:
		return !less(node, b, a);
	case OP_GREATER:
		return less(node, b, a);
	default:
		return !less(node, a, b);
	}
}

uint64_t evaluate_number(struct evaluation *eval, const struct node *node)
{
	if (node_is_wide(node))
		return evaluate_wide(eval, node);
	switch (node->operation) {
	case OP_CONSTANT:
		return node->number;
	case OP_FIELD:
		return node->field ? read_event_field(eval, node) : read_field(eval, node);
	case OP_LOAD:
		return load(eval, node);
	case OP_CURRENT:
		return evaluation_task(eval) ? evaluation_task(eval) :
					       evaluation_fail(eval, "the task was not recorded");
	case OP_PER_CPU:
		return relocate(eval, node);
	case OP_SWAP_BYTES:
		return __builtin_bswap64(evaluate_number(eval, node->operands[0])) >>
		       (64 - node->width);
	case OP_CONVERT:
		return extend(node, evaluate_number(eval, node->operands[0]));
	case OP_WIDEN_ERROR:
		return value_widen_error(evaluate_number(eval, node->operands[0]));
	case OP_ERRNO:
		return value_errno(&(struct value){
			.kind = VALUE_SIGNED, .bits = evaluate_number(eval, node->operands[0]) });
	case OP_AND:
	case OP_OR:
		return logical(eval, node, node->operation == OP_OR);
	case OP_CHOICE:
		return evaluate_number(
			eval, node->operands[evaluate_number(eval, node->operands[0]) ? 1 : 2]);
	case OP_STRING_EQUAL:
	case OP_STRING_MATCH:
	case OP_STRING_AT:
		return evaluate_string_operation(eval, node);
	default:
		return node_is_wide(node->operands[0]) ? evaluate_wide_comparison(eval, node) :
							 binary(eval, node);
	}
}

static char *scratch_take(struct expr_scratch *scratch, size_t size)
{
	if (!scratch || !scratch->bytes || size > scratch->size - scratch->used)
		return NULL;
	scratch->used += size;
	return scratch->bytes + scratch->used - size;
}

static const char no_room[] = "too many bytes for one call";

static void give_scalar(struct evaluation *eval, const struct node *node, struct value *out)
{
	const struct ctype *type = &node->type;

	*out = (struct value){ .kind = type->is_signed ? VALUE_SIGNED : VALUE_UNSIGNED,
			       .size = type->size,
			       .bits = evaluate_number(eval, node) };
	if (!type->stars)
		out->type = type->type;
	if (type->kind == CTYPE_POINTER) {
		out->kind = VALUE_POINTER;
	} else if (type->kind == CTYPE_ENUM) {
		out->kind = VALUE_ENUM;
	} else if (type->kind == CTYPE_BOOL) {
		out->kind = VALUE_BOOL;
		out->bits = !!out->bits;
	}
}

static void give_wide(struct evaluation *eval, const struct node *node,
		      struct expr_scratch *scratch, struct value *out)
{
	unsigned __int128 number = evaluate_wide(eval, node);
	char *copy = scratch_take(scratch, sizeof(number));

	if (copy)
		value_of_wide(memcpy(copy, &number, sizeof(number)), node->type.is_signed,
			      node->type.type, out);
	else
		evaluation_fail(eval, no_room);
}

static void give_string(struct evaluation *eval, const struct expr_program *program,
			struct expr_scratch *scratch, struct value *out)
{
	char room[STRING_ROOM];
	struct string string = evaluate_string(eval, program->value, room);
	bool in_room = (uintptr_t)string.bytes - (uintptr_t)room < sizeof(room);

	if (eval->failure)
		return;
	*out = (struct value){ .kind = VALUE_STRING,
			       .truncated = string.truncated,
			       .size = string.length,
			       .bytes = in_room ? "" : string.bytes };
	if (!program->type.stars)
		out->type = program->type.type;
	if (!in_room || !string.length)
		return;

	char *copy = scratch_take(scratch, string.length);

	if (copy)
		out->bytes = memcpy(copy, string.bytes, string.length);
	else
		evaluation_fail(eval, no_room);
}

static void give_object(struct evaluation *eval, const struct node *node,
			struct expr_scratch *scratch, struct value *out)
{
	*out = (struct value){
		.kind = VALUE_OBJECT, .size = node->type.size, .bytes = "", .type = node->type.type
	};
	if (node->operation == OP_FIELD) {
		size_t size = out->size;

		out->bytes = evaluation_field(eval, node, &size);
		out->size = size;
		return;
	}

	char *copy = scratch_take(scratch, out->size);

	if (!copy)
		evaluation_fail(eval, no_room);
	else if (evaluate_place(eval, node, copy, out->size))
		out->bytes = copy;
	else
		scratch->used -= out->size;
}

static void give_failure(const struct evaluation *eval, struct expr_scratch *scratch,
			 struct value *out)
{
	char text[64];

	value_set_error(out, eval->failure);
	out->bits = eval->kind;
	if (!eval->has_address)
		return;

	int length = snprintf(text, sizeof(text), "%s: 0x%" PRIx64, eval->failure, eval->address);
	char *copy = scratch_take(scratch, length + 1);

	if (!copy)
		return;
	out->bytes = memcpy(copy, text, length + 1);
	out->size = length;
}

static bool too_early(const struct expr_program *program, const struct call *call)
{
	return program->traits & EXPR_USES_OUTCOME && !call->returned;
}

void expr_resume(const struct expr_program *program, const struct call *call,
		 const struct buffer *memo, struct expr_scratch *scratch, struct value *out)
{
	struct evaluation eval = { .kernel = program->kernel, .call = call, .memo = memo };
	const struct node *node = program->value;

	if (too_early(program, call))
		evaluation_fail(&eval, "the call has not returned");
	else if (node_is_wide(node))
		give_wide(&eval, node, scratch, out);
	else if (ctype_is_scalar(node->type))
		give_scalar(&eval, node, out);
	else if (node->type.kind == CTYPE_STRING)
		give_string(&eval, program, scratch, out);
	else if (node->type.kind == CTYPE_STACK)
		evaluation_fail(&eval, "no stack was recorded");
	else
		give_object(&eval, node, scratch, out);
	if (eval.failure)
		give_failure(&eval, scratch, out);
}

void expr_evaluate(const struct expr_program *program, const struct call *call,
		   struct expr_scratch *scratch, struct value *out)
{
	expr_resume(program, call, NULL, scratch, out);
}

struct expr_result expr_decide(const struct expr_program *program, const struct call *call,
			       const struct buffer *memo)
{
	struct evaluation eval = { .kernel = program->kernel, .call = call, .memo = memo };

	if (!program->truth || too_early(program, call))
		return (struct expr_result){ false, FAILURE_FINAL, "no condition to test" };

	bool holds = evaluate_number(&eval, program->truth);

	if (eval.failure)
		return (struct expr_result){ false, eval.kind, eval.failure };
	return (struct expr_result){ .holds = holds };
}
