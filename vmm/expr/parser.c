/* Recursive descent over C's expression grammar. Functions return NULL with the error set. */
#include "vmm/expr/syntax.h"

struct parser {
	const char *text;
	const struct token *at;
	struct syntax_tree *tree;
	size_t used; /* nodes: each has a token of its own, so there is always room */
	unsigned int depth;
	syntax_is_type *is_type;
	void *context;
};

static const struct syntax *parse_choice(struct parser *parser);
static const struct syntax *parse_unary(struct parser *parser);

static bool is_operator(const struct token *token, int symbol)
{
	return token->kind == TOKEN_OPERATOR && token->symbol == symbol;
}

static bool is_one_of(const char *word, const char *const *words)
{
	while (*words && strcmp(word, *words) != 0)
		words++;
	return *words;
}

bool syntax_is_qualifier(const char *word)
{
	static const char *const words[] = { "const", "volatile", "__user", "__rcu", NULL };

	return is_one_of(word, words);
}

static bool is_type_keyword(const struct token *token)
{
	static const char *const words[] = { "struct", "union", "enum", "void",	  "char",
					     "short",  "int",	"long", "signed", "unsigned",
					     "bool",   "_Bool", NULL };

	return token->kind == TOKEN_NAME &&
	       (is_one_of(token->text, words) || syntax_is_qualifier(token->text));
}

static bool accept(struct parser *parser, int symbol)
{
	bool found = is_operator(parser->at, symbol);

	parser->at += found;
	return found;
}

static const struct syntax *expected(const struct parser *parser, const char *what)
{
	const struct token *found = parser->at;

	if (found->kind == TOKEN_END)
		syntax_error(ERROR_USAGE, parser->text, found->start, "expected %s at the end",
			     what);
	else
		syntax_error(ERROR_USAGE, parser->text, found->start, "expected %s before '%.*s'",
			     what, (int)MIN(found->end - found->start, 64),
			     parser->text + found->start);
	return NULL;
}

static struct syntax *add(struct parser *parser, enum syntax_kind kind, const struct token *token,
			  const struct syntax *first, const struct syntax *second)
{
	struct syntax *node = &parser->tree->nodes[parser->used++];

	*node = (struct syntax){ .kind = kind, .token = token, .operands = { first, second } };
	return node;
}

static const struct syntax *parse_nested(struct parser *parser,
					 const struct syntax *(*parse)(struct parser *))
{
	if (parser->depth == EXPR_MAX_DEPTH) {
		syntax_error(ERROR_USAGE, parser->text, parser->at->start,
			     "nested more than %d levels deep", EXPR_MAX_DEPTH);
		return NULL;
	}
	parser->depth++;

	const struct syntax *node = parse(parser);

	parser->depth--;
	return node;
}

static const struct syntax *parse_until(struct parser *parser, char closer)
{
	const struct syntax *node = parse_nested(parser, parse_choice);

	if (node && !accept(parser, closer))
		return expected(parser, (char[]){ '\'', closer, '\'', '\0' });
	return node;
}

/* Does `(name)` followed by this token have to be a cast? */
static bool only_follows_cast(const struct token *token)
{
	return token->kind == TOKEN_OPERATOR ?
		       token->symbol == '(' ||
			       (token->symbol == '!' && !is_operator(token + 1, '~')) :
		       token->kind != TOKEN_END;
}

static bool may_start_operand(const struct token *token)
{
	return token->kind == TOKEN_OPERATOR && token->symbol < OPERATOR_ARROW &&
	       strchr("+-*&~!", token->symbol);
}

/* Is there a type name in parentheses here? */
static bool at_type(struct parser *parser, bool after_sizeof)
{
	const struct token *name = parser->at + 1, *next = name + 1;

	if (!is_operator(parser->at, '(') || name->kind != TOKEN_NAME)
		return false;
	if (is_type_keyword(name))
		return true;
	while (is_operator(next, '*') ||
	       (next->kind == TOKEN_NAME && syntax_is_qualifier(next->text)))
		next++;
	if (!is_operator(next, ')'))
		return false;
	if (next > name + 1 || (!after_sizeof && only_follows_cast(next + 1)))
		return true;
	if (!after_sizeof && !may_start_operand(next + 1))
		return false;
	parser->tree->ambiguous = true;
	return parser->is_type && parser->is_type(parser->context, name->text);
}

static const struct syntax *parse_type_name(struct parser *parser)
{
	if (parser->at->kind != TOKEN_NAME)
		return expected(parser, "a type");

	struct syntax *type = add(parser, SYNTAX_TYPE, parser->at, NULL, NULL);

	for (; parser->at->kind == TOKEN_NAME; parser->at++)
		type->words++;
	while (accept(parser, '*')) {
		type->stars++;
		while (parser->at->kind == TOKEN_NAME && syntax_is_qualifier(parser->at->text))
			parser->at++;
	}
	return type;
}

/* In its parentheses. */
static const struct syntax *parse_type(struct parser *parser)
{
	parser->at++;

	const struct syntax *type = parse_type_name(parser);

	return accept(parser, ')') ? type : expected(parser, "')' after the type");
}

static const struct syntax *parse_call(struct parser *parser, const struct token *name)
{
	struct syntax *call = add(parser, SYNTAX_CALL, name, NULL, NULL);
	size_t count = 0;

	if (accept(parser, ')'))
		return call;
	do {
		bool is_type = count == 1 && !strcmp(name->text, SYNTAX_CONTAINER_OF);

		call->operands[count] =
			parse_nested(parser, is_type ? parse_type_name : parse_choice);
		if (!call->operands[count++])
			return NULL;
	} while (count < SYNTAX_MAX_OPERANDS && accept(parser, ','));
	return accept(parser, ')') ? call : expected(parser, "')'");
}

static const struct syntax *parse_primary(struct parser *parser)
{
	const struct token *token = parser->at;

	if (accept(parser, '('))
		return parse_until(parser, ')');
	if (token->kind == TOKEN_END || token->kind == TOKEN_OPERATOR || is_type_keyword(token))
		return expected(parser, "a value");
	parser->at++;
	if (token->kind == TOKEN_NAME && accept(parser, '('))
		return parse_call(parser, token);
	return add(parser, SYNTAX_LEAF, token, NULL, NULL);
}

static const struct syntax *parse_postfix(struct parser *parser)
{
	const struct syntax *node = parse_primary(parser);

	while (node) {
		const struct token *token = parser->at;

		if (accept(parser, '[')) {
			const struct syntax *index = parse_until(parser, ']');

			node = index ? add(parser, SYNTAX_INDEX, token, node, index) : NULL;
		} else if (accept(parser, '.') || accept(parser, OPERATOR_ARROW)) {
			if (parser->at->kind != TOKEN_NAME)
				return expected(parser, "a member's name");
			node = add(parser, SYNTAX_MEMBER, parser->at++, node, NULL);
		} else {
			break;
		}
	}
	return node;
}

static const struct syntax *parse_unary(struct parser *parser)
{
	const struct token *token = parser->at;
	const struct syntax *type, *operand;

	if (may_start_operand(token)) {
		parser->at++;
		operand = parse_nested(parser, parse_unary);
		return operand ? add(parser, SYNTAX_UNARY, token, operand, NULL) : NULL;
	}
	if (token->kind == TOKEN_NAME && !strcmp(token->text, "sizeof")) {
		parser->at++;
		operand = at_type(parser, true) ? parse_type(parser) :
						  parse_nested(parser, parse_unary);
		return operand ? add(parser, SYNTAX_SIZEOF, token, operand, NULL) : NULL;
	}
	if (!at_type(parser, false))
		return parse_postfix(parser);
	type = parse_type(parser);
	operand = type ? parse_nested(parser, parse_unary) : NULL;
	return operand ? add(parser, SYNTAX_CAST, token, type, operand) : NULL;
}

/* How tightly the binary operator here binds; 0 if there is none. */
static int precedence(const struct token *token)
{
	static const int levels[][4] = {
		{ OPERATOR_OR },
		{ OPERATOR_AND },
		{ '|' },
		{ '^' },
		{ '&' },
		{ OPERATOR_EQUAL, OPERATOR_NOT_EQUAL, '~', '!' },
		{ '<', '>', OPERATOR_LESS_EQUAL, OPERATOR_GREATER_EQUAL },
		{ OPERATOR_SHIFT_LEFT, OPERATOR_SHIFT_RIGHT },
		{ '+', '-' },
		{ '*', '/', '%' },
	};

	if (is_operator(token, '!') && !is_operator(token + 1, '~'))
		return 0;
	for (size_t level = 0; level < ARRAY_SIZE(levels); level++)
		for (size_t i = 0; i < ARRAY_SIZE(levels[0]); i++)
			if (is_operator(token, levels[level][i]))
				return (int)level + 1;
	return 0;
}

static const struct syntax *parse_binary(struct parser *parser, int lowest)
{
	const struct syntax *left = parse_unary(parser);

	while (left && precedence(parser->at) >= lowest) {
		const struct token *token = parser->at;

		/* `!~` is two tokens, as it must be in `!~mask`. The first stands for both. */
		parser->at += is_operator(token, '!') ? 2 : 1;

		const struct syntax *right = parse_binary(parser, precedence(token) + 1);

		left = right ? add(parser, SYNTAX_BINARY, token, left, right) : NULL;
	}
	return left;
}

static const struct syntax *parse_choice(struct parser *parser)
{
	const struct syntax *condition = parse_binary(parser, 1);
	const struct token *token = parser->at;

	if (!condition || !accept(parser, '?'))
		return condition;

	struct syntax *choice = add(parser, SYNTAX_CHOICE, token, condition, NULL);

	choice->operands[1] = parse_until(parser, ':');
	if (choice->operands[1])
		choice->operands[2] = parse_nested(parser, parse_choice);
	return choice->operands[2] ? choice : NULL;
}

int syntax_parse(const struct expr *expr, syntax_is_type *is_type, void *context,
		 struct syntax_tree *out)
{
	struct parser parser = { .text = expr->text,
				 .at = expr->tokens.list.items,
				 .tree = out,
				 .is_type = is_type,
				 .context = context };

	*out = (struct syntax_tree){ .nodes = allocate(expr->tokens.list.count,
						       sizeof(*out->nodes)) };
	if (!out->nodes)
		return -1;
	out->root = parse_choice(&parser);
	if (out->root && parser.at->kind != TOKEN_END)
		out->root = expected(&parser, "an operator");
	return out->root ? 0 : -1;
}

struct expr *expr_parse(const char *text)
{
	if (strlen(text) > EXPR_MAX_LENGTH) {
		syntax_error(ERROR_USAGE, text, EXPR_MAX_LENGTH,
			     "an expression may be %d bytes long at most", EXPR_MAX_LENGTH);
		return NULL;
	}

	struct expr *expr = allocate(1, sizeof(*expr));

	if (!expr)
		return NULL;
	expr->text = duplicate(text);
	if (!expr->text || tokens_read(expr->text, &expr->tokens) ||
	    syntax_parse(expr, NULL, NULL, &expr->tree)) {
		expr_free(expr);
		return NULL;
	}
	return expr;
}

void expr_free(struct expr *expr)
{
	if (!expr)
		return;
	free(expr->tree.nodes);
	tokens_free(&expr->tokens);
	free(expr->text);
	free(expr);
}
