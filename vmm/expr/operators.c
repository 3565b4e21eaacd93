#include "vmm/expr/operators.h"

#include "vmm/expr/access.h"
#include "vmm/expr/bind.h"
#include "vmm/expr/lookup.h"
#include "vmm/expr/names.h"
#include "vmm/expr/node.h"
#include "vmm/expr/objects.h"

static enum operation operation_of(int symbol)
{
	static const enum operation operations[] = {
		['+'] = OP_ADD,
		['-'] = OP_SUBTRACT,
		['*'] = OP_MULTIPLY,
		['/'] = OP_DIVIDE,
		['%'] = OP_REMAINDER,
		['&'] = OP_BIT_AND,
		['|'] = OP_BIT_OR,
		['^'] = OP_BIT_XOR,
		['<'] = OP_LESS,
		['>'] = OP_GREATER,
		['~'] = OP_STRING_MATCH,
		['!'] = OP_STRING_MATCH, /* !~ */
		[OPERATOR_SHIFT_LEFT] = OP_SHIFT_LEFT,
		[OPERATOR_SHIFT_RIGHT] = OP_SHIFT_RIGHT,
		[OPERATOR_LESS_EQUAL] = OP_LESS_EQUAL,
		[OPERATOR_GREATER_EQUAL] = OP_GREATER_EQUAL,
		[OPERATOR_EQUAL] = OP_EQUAL,
		[OPERATOR_NOT_EQUAL] = OP_NOT_EQUAL,
		[OPERATOR_AND] = OP_AND,
		[OPERATOR_OR] = OP_OR,
	};

	return operations[symbol];
}

static bool is_pointer(const struct node *node)
{
	return node->type.kind == CTYPE_POINTER;
}

/* C11 6.3.1.8. A pointer counts as an unsigned long. */
static struct ctype common_type(const struct node *left, const struct node *right)
{
	struct ctype a = node_promoted_type(left), b = node_promoted_type(right);

	if (a.size != b.size)
		return a.size > b.size ? a : b;
	return a.is_signed ? b : a;
}

static struct node *promote(struct binder *binder, const struct token *at, struct node *node)
{
	node = node_as_integer(binder, at, node);
	return node ? node_retype(node, node_promoted_type(node)) : NULL;
}

static struct node *negate_truth(struct binder *binder, struct node *truth)
{
	return truth ? node_compare(binder, OP_EQUAL, truth,
				    node_constant(binder, truth->type, 0)) :
		       NULL;
}

struct node *bind_unary(struct binder *binder, const struct syntax *syntax)
{
	const struct token *at = syntax->token;

	if (at->symbol == '&')
		return bind_address(binder, syntax);

	struct node *node = bind_value(binder, syntax->operands[0]);

	if (at->symbol == '*')
		return bind_dereference(binder, at, node);
	if (at->symbol == '!')
		return negate_truth(binder, node_as_truth(binder, at, node));
	node = promote(binder, at, node);
	if (!node || at->symbol == '+')
		return node;
	if (at->symbol == '-')
		return node_binary(binder, OP_SUBTRACT, node->type,
				   node_constant(binder, node->type, 0), node);
	return node_binary(binder, OP_BIT_XOR, node->type, node,
			   node_constant(binder, node->type, UINT64_MAX));
}

static struct node *compare_strings(struct binder *binder, const struct token *at,
				    struct node *left, struct node *right)
{
	bool glob = operation_of(at->symbol) == OP_STRING_MATCH;

	left = node_as_string(binder, at, left);
	right = left ? node_as_string(binder, at, right) : NULL;

	struct node *node =
		node_compare(binder, glob ? OP_STRING_MATCH : OP_STRING_EQUAL, left, right);

	return at->symbol == '!' || at->symbol == OPERATOR_NOT_EQUAL ? negate_truth(binder, node) :
								       node;
}

static bool is_only_string(const struct node *node)
{
	return node->type.kind == CTYPE_STRING && !node->is_character;
}

static bool are_strings(const struct node *left, const struct node *right)
{
	return is_only_string(left) || is_only_string(right) ||
	       (left->type.is_text && right->type.is_text);
}

static struct node *pointer_difference(struct binder *binder, const struct token *at,
				       struct node *left, struct node *right)
{
	struct ctype type = ctype_integer(8, true);
	uint32_t size = MAX(ctype_target(binder->kernel, left->type).size, 1);

	if (size != MAX(ctype_target(binder->kernel, right->type).size, 1))
		return bind_refuse(binder, at,
				   "cannot subtract '%s' from '%s': cast both to void *",
				   ctype_name(right->type).text, ctype_name(left->type).text);
	return node_binary(binder, OP_DIVIDE, type,
			   node_binary(binder, OP_SUBTRACT, type, left, right),
			   node_constant(binder, type, size));
}

static struct node *arithmetic(struct binder *binder, const struct token *at, struct node *left,
			       struct node *right)
{
	enum operation operation = operation_of(at->symbol);

	if (operation == OP_SUBTRACT && is_pointer(left) && is_pointer(right))
		return pointer_difference(binder, at, left, right);
	if ((operation == OP_ADD || operation == OP_SUBTRACT) && is_pointer(left))
		return bind_step(binder, at, operation, left, right);
	if (operation == OP_ADD && is_pointer(right))
		return bind_step(binder, at, operation, right, left);
	left = promote(binder, at, left);
	right = left ? promote(binder, at, right) : NULL;
	if (!right)
		return NULL;
	if (operation == OP_SHIFT_LEFT || operation == OP_SHIFT_RIGHT)
		return node_binary(binder, operation, left->type, left, right);

	struct ctype type = common_type(left, right);

	return node_binary(binder, operation, type, node_convert(binder, left, type),
			   node_convert(binder, right, type));
}

/* A stray name is meant where it is compared with its own kind. NULL for anything else. */
static struct node *bind_expected(struct binder *binder, const struct syntax *syntax,
				  struct ctype type)
{
	if (syntax->kind != SYNTAX_LEAF || type.is_text ||
	    (type.kind != CTYPE_POINTER && type.kind != CTYPE_ENUM))
		return NULL;

	struct node *node = bind_any(binder, syntax);

	if (!node || !node->is_stray || node->is_symbol != (type.kind == CTYPE_POINTER))
		return NULL;
	return node_retype(node, node->type);
}

/* A shell takes the quotes off `comm == "cat"` unless the whole is quoted too. */
static struct node *bind_right(struct binder *binder, const struct syntax *syntax,
			       const struct node *left)
{
	const struct syntax *operand = syntax->operands[1];
	const struct token *word = operand->token;
	enum operation operation = operation_of(syntax->token->symbol);
	bool equality = operation == OP_EQUAL || operation == OP_NOT_EQUAL;
	bool wants_string = operation == OP_STRING_MATCH || (left->type.is_text && equality);
	struct node *right = equality ? bind_expected(binder, operand, left->type) : NULL;

	if (!right)
		right = bind_value(binder, operand);

	if (!wants_string || operand->kind != SYNTAX_LEAF || word->kind != TOKEN_NAME ||
	    bind_is_local(binder, word->text))
		return right;
	if (right && (right->type.is_text || !is_only_string(left)))
		return right;
	if (right)
		return bind_refuse(binder, word, "a string needs quotes: \"%s\"", word->text);
	error_of(error_kind(), "%s; a string needs quotes: \"%s\"", error_text(), word->text);
	return NULL;
}

struct node *bind_binary(struct binder *binder, const struct syntax *syntax)
{
	const struct token *at = syntax->token;
	enum operation operation = operation_of(at->symbol);
	struct node *left = bind_value(binder, syntax->operands[0]);
	struct node *right = left ? bind_right(binder, syntax, left) : NULL;

	if (!right)
		return NULL;
	if (operation == OP_AND || operation == OP_OR) {
		left = node_as_truth(binder, at, left);
		return node_binary(binder, operation, ctype_integer(4, true), left,
				   left ? node_as_truth(binder, at, right) : NULL);
	}
	if (operation == OP_STRING_MATCH ||
	    ((operation == OP_EQUAL || operation == OP_NOT_EQUAL) && are_strings(left, right)))
		return compare_strings(binder, at, left, right);
	left = node_as_scalar(binder, at, left);
	right = left ? node_as_scalar(binder, at, right) : NULL;
	if (!right)
		return NULL;
	if (operation < OP_EQUAL)
		return arithmetic(binder, at, left, right);

	struct ctype type = common_type(left, right);

	return node_compare(binder, operation, node_convert(binder, left, type),
			    node_convert(binder, right, type));
}

/* Of two pointers, the one that says more than NULL does. */
static struct ctype choice_type(const struct binder *binder, const struct node *yes,
				const struct node *no)
{
	if (!is_pointer(yes))
		return is_pointer(no) ? no->type : common_type(yes, no);
	if (is_pointer(no) && ctype_target(binder->kernel, yes->type).kind == CTYPE_VOID)
		return no->type;
	return yes->type;
}

struct node *bind_choice(struct binder *binder, const struct syntax *syntax)
{
	const struct token *at = syntax->token;
	struct node *condition = node_as_truth(binder, at, bind_value(binder, syntax->operands[0]));
	struct node *yes = condition ? bind_value(binder, syntax->operands[1]) : NULL;
	struct node *no = yes ? bind_value(binder, syntax->operands[2]) : NULL;
	struct ctype type = ctype_simple(CTYPE_STRING);

	if (!no)
		return NULL;
	if (are_strings(yes, no) && !(is_pointer(yes) && is_pointer(no))) {
		yes = node_as_string(binder, at, yes);
		no = yes ? node_as_string(binder, at, no) : NULL;
	} else {
		yes = node_as_scalar(binder, at, yes);
		no = yes ? node_as_scalar(binder, at, no) : NULL;
		if (!no)
			return NULL;
		type = choice_type(binder, yes, no);
		yes = node_convert(binder, yes, type);
		no = node_convert(binder, no, type);
	}
	if (!yes || !no)
		return NULL;
	if (condition->operation == OP_CONSTANT)
		return condition->number ? yes : no;

	struct node *choice = node_binary(binder, OP_CHOICE, type, condition, yes);

	if (choice)
		choice->operands[2] = no;
	return choice;
}

struct node *bind_cast(struct binder *binder, const struct syntax *syntax)
{
	const struct token *at = syntax->token;
	struct ctype type;

	if (bind_type(binder, syntax->operands[0], &type))
		return NULL;
	if (!ctype_is_scalar(type))
		return bind_refuse(binder, at, "cannot cast to '%s': cast to a pointer to it",
				   ctype_name(type).text);

	bool to_pointer = type.kind == CTYPE_POINTER;
	struct node *node = (to_pointer ? bind_any : bind_value)(binder, syntax->operands[1]);

	/* Like the name of an array, a symbol under a cast to a pointer stands for its address. */
	if (node && to_pointer && node->is_symbol && node->operation == OP_LOAD)
		node = node->operands[0];
	return node_convert(binder, node_as_scalar(binder, at, node), type);
}
