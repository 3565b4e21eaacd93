/* An expression and its syntax tree. Private to this folder. */
#pragma once

#include "vmm/expr/expr.h"
#include "vmm/expr/lexer.h"

enum syntax_kind {
	SYNTAX_LEAF, /* a name or a literal */
	SYNTAX_UNARY,
	SYNTAX_BINARY,
	SYNTAX_CHOICE,
	SYNTAX_MEMBER, /* `token` is the member's name; the token before it is -> or . */
	SYNTAX_INDEX,
	SYNTAX_CALL, /* `token` is the function's name */
	SYNTAX_CAST, /* operands: a SYNTAX_TYPE and the value */
	SYNTAX_SIZEOF, /* of a SYNTAX_TYPE or a value */
	SYNTAX_TYPE, /* `words` tokens from `token` on, qualifiers among them */
};

#define SYNTAX_MAX_OPERANDS 3

/* The one function that takes a SYNTAX_TYPE, as its second operand. */
#define SYNTAX_CONTAINER_OF "container_of"

struct syntax {
	enum syntax_kind kind;
	const struct token *token;
	const struct syntax *operands[SYNTAX_MAX_OPERANDS];
	uint32_t words;
	uint32_t stars;
};

struct syntax_tree {
	struct syntax *nodes;
	const struct syntax *root;
	bool ambiguous; /* it has a `(name)` that would be read otherwise if name were a type */
};

struct expr {
	unsigned int built_in_first; /* see expr_expect() */
	char *text;
	struct tokens tokens;
	struct syntax_tree tree; /* with every doubtful name taken for a value */
};

/* As in C, `(a) - b` cannot be parsed without knowing whether `a` is a type. */
typedef bool syntax_is_type(void *context, const char *name);

/* `is_type` may be NULL. The caller frees `nodes`, even after a failure. */
int syntax_parse(const struct expr *expr, syntax_is_type *is_type, void *context,
		 struct syntax_tree *out);

/* Is it `const`, `volatile` or one of the kernel's own, such as `__user`? */
bool syntax_is_qualifier(const char *word);
