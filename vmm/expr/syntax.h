/* The text of an expression, its tokens and its syntax tree. Private to this folder. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/expr/expr.h"

enum token_kind {
	TOKEN_END,
	TOKEN_NAME,
	TOKEN_BUILTIN, /* $name; `text` has no dollar sign */
	TOKEN_NUMBER,
	TOKEN_STRING,
	TOKEN_OPERATOR,
};

/* An operator of one character is that character. */
enum {
	OPERATOR_ARROW = 256,
	OPERATOR_SHIFT_LEFT,
	OPERATOR_SHIFT_RIGHT,
	OPERATOR_LESS_EQUAL,
	OPERATOR_GREATER_EQUAL,
	OPERATOR_EQUAL,
	OPERATOR_NOT_EQUAL,
	OPERATOR_AND,
	OPERATOR_OR,
};

struct token {
	enum token_kind kind;
	int symbol; /* of an operator */
	uint32_t start; /* in the expression's text */
	uint32_t end;
	const char *text; /* a name, or a string without its escapes; ends with a NUL */
	uint32_t length;
	uint64_t number;
	uint8_t size; /* a number's type, as C would choose it */
	bool is_signed;
	bool is_character; /* one byte in single quotes: a string or a number, as its use demands */
};

struct tokens {
	VECTOR(struct token) list; /* the last is TOKEN_END */
	char *texts;
};

int tokens_read(const char *text, struct tokens *out);
void tokens_free(struct tokens *tokens);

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

/* Sets an error that quotes the text and names the column of `offset`. Returns -1. */
int syntax_error(enum error_kind kind, const char *text, size_t offset, const char *format, ...)
	PRINTF_LIKE(4, 5);
