#include "vmm/expr/node.h"

#include "vmm/expr/evaluate.h"

struct node *node_leaf(struct binder *binder, enum operation operation, struct ctype type,
		       uint64_t number)
{
	struct node *node = allocate(1, sizeof(*node));

	if (!node)
		return NULL;
	*node = (struct node){ .operation = operation,
			       .width = ctype_is_scalar(type) ? type.size * 8 : 0,
			       .is_signed = type.is_signed,
			       .is_place = operation == OP_FIELD || operation == OP_LOAD,
			       .number = number,
			       .type = type,
			       .next = binder->program->nodes };
	binder->program->nodes = node;
	return node;
}

struct node *node_within(struct binder *binder, enum operation operation, struct ctype type,
			 const struct node *whole, uint64_t offset)
{
	struct node *node = node_leaf(binder, operation, type, whole->number + offset);

	if (node)
		node->field = whole->field;
	return node;
}

struct node *node_constant(struct binder *binder, struct ctype type, uint64_t number)
{
	return node_leaf(binder, OP_CONSTANT, type,
			 value_extend(number, type.size * 8, type.is_signed));
}

/* What fails, such as 1 / 0, is left for the evaluation, which may never reach it. */
static struct node *fold(struct node *node)
{
	struct node *left = node->operands[0], *right = node->operands[1];
	struct evaluation eval = { 0 };

	if (node->operation < OP_CONVERT || node->operation > OP_OR ||
	    left->operation != OP_CONSTANT || node_is_wide(node))
		return node;

	bool settled = node->operation == (left->number ? OP_OR : OP_AND);

	if (right && right->operation != OP_CONSTANT && !settled)
		return node;
	node->number = evaluate_number(&eval, node);
	if (!eval.failure) {
		node->operation = OP_CONSTANT;
		node->operands[0] = node->operands[1] = NULL;
	}
	return node;
}

static struct node *make(struct binder *binder, enum operation operation, struct ctype type,
			 struct node *left, struct node *right)
{
	struct node *node = node_leaf(binder, operation, type, 0);

	if (!node)
		return NULL;
	node->operands[0] = left;
	node->operands[1] = right;
	if (operation >= OP_EQUAL && operation <= OP_GREATER_EQUAL)
		node->is_signed = left->type.is_signed;
	return fold(node);
}

struct node *node_unary(struct binder *binder, enum operation operation, struct ctype type,
			struct node *operand)
{
	return operand ? make(binder, operation, type, operand, NULL) : NULL;
}

struct node *node_binary(struct binder *binder, enum operation operation, struct ctype type,
			 struct node *left, struct node *right)
{
	return left && right ? make(binder, operation, type, left, right) : NULL;
}

struct node *node_compare(struct binder *binder, enum operation operation, struct node *left,
			  struct node *right)
{
	return node_binary(binder, operation, ctype_integer(4, true), left, right);
}

struct node *node_load(struct binder *binder, struct ctype type, struct node *address,
		       uint64_t offset)
{
	struct ctype word = ctype_integer(8, false);

	if (offset)
		address = node_binary(binder, OP_ADD, word, address,
				      node_constant(binder, word, offset));
	return node_unary(binder, OP_LOAD, type, address);
}

struct node *node_attach(struct node *node, const void *data, size_t size)
{
	if (!node)
		return NULL;
	node->data = allocate(1, size);
	if (!node->data)
		return NULL;
	memcpy(node->data, data, size);
	return node;
}

struct node *node_retype(struct node *node, struct ctype type)
{
	if (node) {
		node->type = type;
		node->is_place = node->is_bitfield = node->is_symbol = node->is_stray = false;
	}
	return node;
}

struct node *node_convert(struct binder *binder, struct node *node, struct ctype type)
{
	if (!node)
		return NULL;
	if (type.kind == CTYPE_BOOL)
		return node_retype(node_compare(binder, OP_NOT_EQUAL, node,
						node_constant(binder, node->type, 0)),
				   type);
	if (ctype_is_wide(type) != ctype_is_wide(node->type))
		return node_unary(binder, OP_CONVERT, type, node);

	bool same_sign = node->type.is_signed == type.is_signed;

	if (type.size >= 8 || (same_sign && type.size >= node->type.size) ||
	    (type.is_signed && type.size > node->type.size))
		return node_retype(node, type);
	return node_unary(binder, OP_CONVERT, type, node);
}

/* C11 6.3.1.1: what an int can hold becomes an int, and a bitfield counts by its width. */
struct ctype node_promoted_type(const struct node *node)
{
	unsigned int width = node->is_bitfield ? node->width : node->type.size * 8;

	if (node_is_wide(node))
		return ctype_integer(VALUE_WIDE_SIZE, node->type.is_signed);
	return ctype_integer(width <= 32 ? 4 : 8, width < 32 || node->type.is_signed);
}

static struct node *decay(struct binder *binder, const struct token *at, struct node *array)
{
	struct ctype pointer = ctype_pointer_to(ctype_target(binder->kernel, array->type));

	if (array->operation != OP_LOAD)
		return bind_refuse(binder, at, "this array was passed by value and has no address");
	pointer.is_text |= array->type.is_text;
	return node_retype(array->operands[0], pointer);
}

struct node *node_as_scalar(struct binder *binder, const struct token *at, struct node *node)
{
	if (!node || ctype_is_scalar(node->type))
		return node;
	if (node->is_character) {
		bool is_signed = ctype_char(binder->kernel).is_signed;

		return node_constant(binder, ctype_integer(4, true),
				     value_extend(*(uint8_t *)node->data, 8, is_signed));
	}
	if (node->type.kind == CTYPE_ARRAY)
		return decay(binder, at, node);
	if (node->type.kind == CTYPE_STRING)
		return bind_refuse(binder, at,
				   "expected a number, not a string: strings go with ==, != and ~");
	return bind_refuse(binder, at, "expected a number or a pointer, not '%s'%s",
			   ctype_name(node->type).text,
			   node->type.kind == CTYPE_RECORD ? ": name one of its members" : "");
}

struct node *node_as_integer(struct binder *binder, const struct token *at, struct node *node)
{
	node = node_as_scalar(binder, at, node);
	if (node && !ctype_is_integer(node->type))
		return bind_refuse(binder, at,
				   "expected an integer, not '%s': cast it to unsigned long",
				   ctype_name(node->type).text);
	return node;
}

struct node *node_as_string(struct binder *binder, const struct token *at, struct node *node)
{
	struct ctype string = ctype_simple(CTYPE_STRING);

	if (!node || node->type.kind == CTYPE_STRING)
		return node;
	if (!node->type.is_text)
		return bind_refuse(
			binder, at, "expected a string, not '%s'%s", ctype_name(node->type).text,
			node->type.kind == CTYPE_POINTER || node->type.kind == CTYPE_ARRAY ?
				": str() reads one from any address" :
				"");
	if (node->type.kind == CTYPE_POINTER)
		return node_unary(binder, OP_STRING_READ, string, node);
	if (node->operation == OP_FIELD) {
		string.size = node->type.size;
		return node_within(binder, OP_STRING_FIELD, string, node, 0);
	}
	/* An array without a length ends its struct, and runs on to its NUL. */
	if (!node->type.size)
		return node_unary(binder, OP_STRING_READ, string, node->operands[0]);
	return node_binary(binder, OP_STRING_READ, string, node->operands[0],
			   node_constant(binder, ctype_integer(8, false), node->type.size));
}

struct node *node_as_truth(struct binder *binder, const struct token *at, struct node *node)
{
	struct ctype byte = ctype_integer(1, false);

	if (node && node_is_wide(node))
		return node_convert(binder, node, ctype_simple(CTYPE_BOOL));
	if (!node || !node->type.is_text || node->type.kind == CTYPE_POINTER)
		return node_as_scalar(binder, at, node);
	return node_binary(binder, OP_STRING_AT, byte, node_as_string(binder, at, node),
			   node_constant(binder, byte, 0));
}
