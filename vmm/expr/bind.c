#include "vmm/expr/bind.h"

#include "vmm/expr/access.h"
#include "vmm/expr/functions.h"
#include "vmm/expr/lookup.h"
#include "vmm/expr/names.h"
#include "vmm/expr/node.h"
#include "vmm/expr/operators.h"
#include "vmm/expr/per_cpu.h"

static struct node *bind_literal(struct binder *binder, const struct token *token)
{
	struct node *node =
		node_leaf(binder, OP_LITERAL, ctype_simple(CTYPE_STRING), token->length);

	if (!node)
		return NULL;
	node->is_character = token->is_character;
	node->data = duplicate(token->text);
	return node->data ? node : NULL;
}

static struct node *bind_leaf(struct binder *binder, const struct token *token)
{
	if (token->kind == TOKEN_NUMBER)
		return node_constant(binder, ctype_integer(token->size, token->is_signed),
				     token->number);
	return token->kind == TOKEN_STRING ? bind_literal(binder, token) : bind_name(binder, token);
}

static struct node *bind_sizeof(struct binder *binder, const struct syntax *syntax)
{
	const struct syntax *operand = syntax->operands[0];
	struct ctype type;

	if (operand->kind == SYNTAX_TYPE) {
		if (bind_type(binder, operand, &type))
			return NULL;
	} else {
		struct node *node = bind_value(binder, operand);

		if (!node)
			return NULL;
		if (node->is_bitfield)
			return bind_refuse(binder, syntax->token,
					   "a bitfield has no size in bytes");
		type = node->is_character ? ctype_integer(4, true) : node->type;
		if (node->operation == OP_LITERAL && !node->is_character)
			type.size = node->number + 1;
	}
	if (!type.size && type.kind != CTYPE_ARRAY && type.kind != CTYPE_RECORD)
		return bind_refuse(binder, syntax->token, "the size of '%s' is not known",
				   ctype_name(type).text);
	return node_constant(binder, ctype_integer(8, false), type.size);
}

static struct node *bind_call(struct binder *binder, const struct syntax *syntax)
{
	if (!strcmp(syntax->token->text, SYNTAX_CONTAINER_OF))
		return bind_container_of(binder, syntax);

	const struct builtin_function *function = builtin_function_find(binder, syntax);
	struct node *operands[SYNTAX_MAX_OPERANDS] = { 0 };

	if (!function)
		return NULL;
	for (size_t i = 0; i < SYNTAX_MAX_OPERANDS && syntax->operands[i]; i++) {
		operands[i] = (!i && function->takes_symbol ? bind_any : bind_value)(
			binder, syntax->operands[i]);
		if (!operands[i])
			return NULL;
	}
	return function->bind(binder, syntax->token, operands);
}

struct node *bind_any(struct binder *binder, const struct syntax *syntax)
{
	switch (syntax->kind) {
	case SYNTAX_UNARY:
		return bind_unary(binder, syntax);
	case SYNTAX_BINARY:
		return bind_binary(binder, syntax);
	case SYNTAX_CHOICE:
		return bind_choice(binder, syntax);
	case SYNTAX_MEMBER:
		return bind_member(binder, syntax);
	case SYNTAX_INDEX:
		return bind_index(binder, syntax);
	case SYNTAX_CALL:
		return bind_call(binder, syntax);
	case SYNTAX_CAST:
		return bind_cast(binder, syntax);
	case SYNTAX_SIZEOF:
		return bind_sizeof(binder, syntax);
	default:
		return bind_leaf(binder, syntax->token);
	}
}

struct node *bind_value(struct binder *binder, const struct syntax *syntax)
{
	if (syntax->kind == SYNTAX_LEAF && bind_is_task_builtin(binder, syntax->token))
		return bind_task_builtin(binder, syntax->token);

	struct node *node = bind_any(binder, syntax);
	const char *name = syntax->token->text;

	/*
	 * The kernel has a function count(): `count > 9` must not be true for want of the argument.
	 */
	if (node && node->is_stray && binder->function)
		return bind_refuse_stray(binder, syntax->token, node);
	/*
	 * To the caller this is a name that this function lacks: it may be an argument of the next.
	 */
	if (node && node->is_symbol && node->type.kind == CTYPE_VOID)
		return bind_error(
			ERROR_NOT_FOUND, binder, syntax->token,
			"'%s' is a kernel variable whose type the kernel does not record: "
			"write *(TYPE *)&%s for its value, or &%s for its address",
			name, name, name);
	return node;
}

static bool uses_memory(const struct node *node)
{
	if (!node)
		return false;
	if (node_reads_memory(node) || node->operation == OP_CURRENT)
		return true;
	return uses_memory(node->operands[0]) || uses_memory(node->operands[1]) ||
	       uses_memory(node->operands[2]);
}

static bool uses_call(const struct node *node)
{
	if (!node)
		return false;
	if (node->operation == OP_FIELD)
		return node->field || node->number != offsetof(struct call, cpu);
	if (node->operation == OP_STRING_FIELD || node->operation == OP_CALLER ||
	    node->operation == OP_STACK || node->operation == OP_SYMBOL)
		return true;
	return uses_call(node->operands[0]) || uses_call(node->operands[1]) ||
	       uses_call(node->operands[2]);
}

static uint32_t pointer_words(const struct prototype *prototype)
{
	uint32_t words = 0;

	for (size_t i = 0; i < prototype->count; i++) {
		const struct parameter *parameter = &prototype->parameters[i];

		if (parameter->place == PLACE_WORDS && parameter->words &&
		    (parameter->kind == SCALAR_POINTER || parameter->text))
			words |= 1U << parameter->word;
	}
	return words;
}

/* The form in which a whole expression is shown. */
static struct node *as_result(struct binder *binder, const struct token *at, struct node *node)
{
	if (node->type.is_text)
		return node_as_string(binder, at, node);
	if (node->type.kind == CTYPE_ARRAY && !node->type.size)
		return node_as_scalar(binder, at, node);
	if (node->type.kind == CTYPE_VOID || node->type.kind == CTYPE_OPAQUE)
		return bind_refuse(binder, at, "a value of type '%s' cannot be shown",
				   ctype_name(node->type).text);
	if (node->type.size > VALUE_MAX_OBJECT)
		return bind_refuse(
			binder, at,
			"'%s' has %u bytes, and at most %d can be shown: name a part of it",
			ctype_name(node->type).text, node->type.size, VALUE_MAX_OBJECT);
	return node;
}

static int bind_root(struct binder *binder, const struct syntax *root, bool condition)
{
	struct expr_program *program = binder->program;
	const struct token *at = binder->expr->tokens.list.items;
	struct node *node = bind_check_per_cpu(binder, bind_value(binder, root));

	if (condition)
		node = node_convert(binder, node_as_truth(binder, at, node),
				    ctype_simple(CTYPE_BOOL));
	if (!node)
		return -1;
	program->type = node->type;
	if (ctype_is_scalar(node->type) || node->type.is_text) {
		program->truth = node_as_truth(binder, at, node);
		if (!program->truth)
			return -1;
	}
	program->value = as_result(binder, at, node);
	if (!program->value)
		return -1;
	if (uses_memory(program->value))
		program->traits |= EXPR_USES_MEMORY | EXPR_USES_CALL;
	if (uses_call(program->value))
		program->traits |= EXPR_USES_CALL;
	if (ctype_is_scalar(program->value->type) && !node_is_wide(program->value))
		program->traits |= EXPR_IS_NUMBER;
	if (program->value->operation == OP_STACK)
		program->traits |= EXPR_IS_STACK;
	return 0;
}

static struct expr_program *bind_program(const struct expr *expr, const struct kernel *kernel,
					 const struct function *function, bool condition)
{
	struct expr_program *program = allocate(1, sizeof(*program));
	struct binder binder = { expr, kernel, function, program };
	struct syntax_tree tree = { .root = expr->tree.root };

	if (!program)
		return NULL;
	program->kernel = kernel;
	program->pointer_words = function ? pointer_words(function->prototype) : 0;
	if ((expr->tree.ambiguous && syntax_parse(expr, bind_is_type, &binder, &tree)) ||
	    bind_root(&binder, tree.root, condition)) {
		expr_program_free(program);
		program = NULL;
	}
	free(tree.nodes);
	return program;
}

struct expr_program *expr_bind(const struct expr *expr, const struct kernel *kernel,
			       const struct function *function)
{
	return bind_program(expr, kernel, function, false);
}

struct expr_program *expr_bind_condition(const struct expr *expr, const struct kernel *kernel,
					 const struct function *function)
{
	return bind_program(expr, kernel, function, true);
}

void expr_program_free(struct expr_program *program)
{
	if (!program)
		return;
	for (struct node *node = program->nodes, *next; node; node = next) {
		next = node->next;
		free(node->data);
		free(node);
	}
	free(program);
}

unsigned int expr_traits(const struct expr_program *program)
{
	return program->traits;
}
