/* Evaluates scalars, and hands out a program's value. */
#include <inttypes.h>
#include <stdio.h>

#include "arch/paging.h"
#include "vmm/base/error.h"
#include "vmm/expr/program.h"

uint64_t run_fail(struct run *run, const char *why)
{
	if (!run->failure) {
		run->failure = why;
		run->kind = FAILURE_FINAL;
		run->has_address = false;
	}
	return 0;
}

static void blame_if_no_object(struct run *run, gva_t pointer)
{
	if (pointer <= VALUE_MAX_ERRNO)
		run->failure = "NULL pointer";
	else if (pointer >= -(gva_t)VALUE_MAX_ERRNO)
		run->failure = "error pointer";
	else
		return;
	run->kind = FAILURE_NULL;
}

uint64_t run_fail_at(struct run *run, gva_t address)
{
	enum error_kind why = address_is_kernel(address) ? ERROR_FAILED : error_kind();

	if (run->failure)
		return 0;
	run->failure = why == ERROR_BUSY ? EXPR_CAUSE_ABSENT : "unreadable memory";
	run->kind = why == ERROR_BUSY || why == ERROR_UNSUPPORTED ? FAILURE_ABSENT : FAILURE_FINAL;
	run->address = address;
	run->has_address = address;
	blame_if_no_object(run, address);
	return 0;
}

void run_take_failure(struct run *run, const struct run *from)
{
	run->failure = from->failure;
	run->kind = from->kind;
	run->address = from->address;
	run->has_address = from->has_address;
}

static struct run run_afresh(const struct run *run)
{
	return (struct run){ .kernel = run->kernel, .call = run->call, .memo = run->memo };
}

void run_blame_pointer(struct run *run, const struct node *address)
{
	struct run second = run_afresh(run);

	while (address->operation == OP_ADD)
		address = address->operands[0];
	if (address->type.kind != CTYPE_POINTER)
		return;

	gva_t pointer = run_number(&second, address);

	if (!second.failure)
		blame_if_no_object(run, pointer);
}

bool run_read(struct run *run, gva_t address, void *to, size_t size)
{
	if (!run->failure && kernel_read_as(run->kernel, run_task(run), address, to, size))
		run_fail_at(run, address);
	return !run->failure;
}

static uint64_t fit(const struct node *node, uint64_t bits)
{
	return value_extend(bits, node->width, node->is_signed);
}

static uint64_t read_field(const struct run *run, const struct node *node)
{
	const char *bytes = (const char *)run->call + node->number;
	uint64_t word;

	if (node->bit_offset || node->number + sizeof(word) > sizeof(*run->call))
		return value_read_bits(bytes, node->bit_offset, node->width, node->is_signed);
	memcpy(&word, bytes, sizeof(word));
	return fit(node, word);
}

bool run_read_place(struct run *run, const struct node *node, void *to, size_t size)
{
	gva_t address = run_number(run, node->operands[0]);

	if (!run->failure && !run_read(run, address, to, size))
		run_blame_pointer(run, node->operands[0]);
	return !run->failure;
}

static uint64_t load(struct run *run, const struct node *node)
{
	uint8_t bytes[sizeof(uint64_t) + 1];
	uint64_t number;

	if (run->memo && run_recall(run, node, &number, &(struct text){ 0 }))
		return number;
	if (!run_read_place(run, node, bytes, (node->bit_offset + node->width + 7) / 8))
		return 0;
	return value_read_bits(bytes, node->bit_offset, node->width, node->is_signed);
}

/* `decisive` is the truth of one side that settles the answer: true for ||, false for &&. */
static bool logical(struct run *run, const struct node *node, bool decisive)
{
	if (run->failure)
		return false;

	bool left = run_number(run, node->operands[0]);

	if (!run->failure)
		return left == decisive ? decisive : run_number(run, node->operands[1]) != 0;

	struct run second = run_afresh(run);

	if ((run_number(&second, node->operands[1]) != 0) == decisive && !second.failure)
		run->failure = NULL;
	else if (second.failure && second.kind > run->kind)
		run_take_failure(run, &second);
	return decisive;
}

/* The most negative number divided by -1 wraps, like all other overflow, instead of trapping. */
static uint64_t divide(struct run *run, const struct node *node, uint64_t a, uint64_t b)
{
	bool quotient = node->operation == OP_DIVIDE;

	if (!b)
		return run_fail(run, "division by zero");
	if (!node->is_signed)
		return quotient ? a / b : a % b;
	if (b == UINT64_MAX)
		return quotient ? -a : 0;
	return quotient ? (int64_t)a / (int64_t)b : (int64_t)a % (int64_t)b;
}

static uint64_t shift(struct run *run, const struct node *node, uint64_t bits, uint64_t count)
{
	if (count >= node->width)
		return run_fail(run, "shift count out of range");
	if (node->operation == OP_SHIFT_LEFT)
		return bits << count;
	return node->is_signed ? (uint64_t)((int64_t)bits >> count) : bits >> count;
}

static bool less(const struct node *node, uint64_t a, uint64_t b)
{
	return node->is_signed ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t binary(struct run *run, const struct node *node)
{
	const struct node *right = node->operands[1];
	uint64_t a = run_number(run, node->operands[0]);
	uint64_t b = right->operation == OP_CONSTANT ? right->number : run_number(run, right);

	switch (node->operation) {
	case OP_ADD:
		return fit(node, a + b);
	case OP_SUBTRACT:
		return fit(node, a - b);
	case OP_MULTIPLY:
		return fit(node, a * b);
	case OP_DIVIDE:
	case OP_REMAINDER:
		return fit(node, divide(run, node, a, b));
	case OP_SHIFT_LEFT:
	case OP_SHIFT_RIGHT:
		return fit(node, shift(run, node, a, b));
	case OP_BIT_AND:
		return fit(node, a & b);
	case OP_BIT_OR:
		return fit(node, a | b);
	case OP_BIT_XOR:
		return fit(node, a ^ b);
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

uint64_t run_number(struct run *run, const struct node *node)
{
	if (node_is_wide(node))
		return run_wide(run, node);
	switch (node->operation) {
	case OP_CONSTANT:
		return node->number;
	case OP_FIELD:
		return read_field(run, node);
	case OP_LOAD:
		return load(run, node);
	case OP_CURRENT:
		return run_task(run) ? run_task(run) : run_fail(run, "the task was not recorded");
	case OP_CONVERT:
		return fit(node, run_number(run, node->operands[0]));
	case OP_ERRNO:
		return value_errno(&(struct value){ .kind = VALUE_SIGNED,
						    .bits = run_number(run, node->operands[0]) });
	case OP_AND:
	case OP_OR:
		return logical(run, node, node->operation == OP_OR);
	case OP_CHOICE:
		return run_number(run, node->operands[run_number(run, node->operands[0]) ? 1 : 2]);
	case OP_TEXT_EQUAL:
	case OP_TEXT_MATCH:
	case OP_TEXT_AT:
		return run_text_operation(run, node);
	default:
		return node_is_wide(node->operands[0]) ? run_wide_comparison(run, node) :
							 binary(run, node);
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

static void give_scalar(struct run *run, const struct node *node, struct value *out)
{
	const struct ctype *type = &node->type;

	*out = (struct value){ .kind = type->is_signed ? VALUE_SIGNED : VALUE_UNSIGNED,
			       .size = type->size,
			       .bits = run_number(run, node) };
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

static void give_wide(struct run *run, const struct node *node, struct expr_scratch *scratch,
		      struct value *out)
{
	unsigned __int128 number = run_wide(run, node);
	char *copy = scratch_take(scratch, sizeof(number));

	if (copy)
		value_of_wide(memcpy(copy, &number, sizeof(number)), node->type.is_signed,
			      node->type.type, out);
	else
		run_fail(run, no_room);
}

static void give_string(struct run *run, const struct expr_program *program,
			struct expr_scratch *scratch, struct value *out)
{
	char room[TEXT_ROOM];
	struct text text = run_text(run, program->value, room);
	bool in_room = (uintptr_t)text.bytes - (uintptr_t)room < sizeof(room);

	if (run->failure)
		return;
	*out = (struct value){ .kind = VALUE_STRING,
			       .truncated = text.truncated,
			       .size = text.length,
			       .bytes = in_room ? "" : text.bytes };
	if (!program->type.stars)
		out->type = program->type.type;
	if (!in_room || !text.length)
		return;

	char *copy = scratch_take(scratch, text.length);

	if (copy)
		out->bytes = memcpy(copy, text.bytes, text.length);
	else
		run_fail(run, no_room);
}

static void give_object(struct run *run, const struct node *node, struct expr_scratch *scratch,
			struct value *out)
{
	*out = (struct value){
		.kind = VALUE_OBJECT, .size = node->type.size, .bytes = "", .type = node->type.type
	};
	if (node->operation == OP_FIELD) {
		out->bytes = (const char *)run->call + node->number;
		return;
	}

	char *copy = scratch_take(scratch, out->size);

	if (!copy)
		run_fail(run, no_room);
	else if (run_read_place(run, node, copy, out->size))
		out->bytes = copy;
	else
		scratch->used -= out->size;
}

static void give_failure(const struct run *run, struct expr_scratch *scratch, struct value *out)
{
	char text[64];

	value_set_error(out, run->failure);
	out->bits = run->kind;
	if (!run->has_address)
		return;

	int length = snprintf(text, sizeof(text), "%s: 0x%" PRIx64, run->failure, run->address);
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
	struct run run = { .kernel = program->kernel, .call = call, .memo = memo };
	const struct node *node = program->value;

	if (too_early(program, call))
		run_fail(&run, "the call has not returned");
	else if (node_is_wide(node))
		give_wide(&run, node, scratch, out);
	else if (ctype_is_scalar(node->type))
		give_scalar(&run, node, out);
	else if (node->type.kind == CTYPE_STRING)
		give_string(&run, program, scratch, out);
	else if (node->type.kind == CTYPE_STACK)
		run_fail(&run, "no stack was recorded");
	else
		give_object(&run, node, scratch, out);
	if (run.failure)
		give_failure(&run, scratch, out);
}

void expr_evaluate(const struct expr_program *program, const struct call *call,
		   struct expr_scratch *scratch, struct value *out)
{
	expr_resume(program, call, NULL, scratch, out);
}

struct expr_result expr_decide(const struct expr_program *program, const struct call *call,
			       const struct buffer *memo)
{
	struct run run = { .kernel = program->kernel, .call = call, .memo = memo };

	if (!program->truth || too_early(program, call))
		return (struct expr_result){ false, FAILURE_FINAL, "no condition to test" };

	bool holds = run_number(&run, program->truth);

	if (run.failure)
		return (struct expr_result){ false, run.kind, run.failure };
	return (struct expr_result){ .holds = holds };
}

int expr_test(const struct expr_program *program, const struct call *call)
{
	struct expr_result result = expr_decide(program, call, NULL);

	return result.failure ? -1 : result.holds;
}
