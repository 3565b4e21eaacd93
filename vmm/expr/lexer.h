/* The tokens of an expression. Private to this folder. */
#pragma once

#include "vmm/base/error.h"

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

/* Sets an error that quotes the text and names the column of `offset`. Returns -1. */
int syntax_error(enum error_kind kind, const char *text, size_t offset, const char *format, ...)
	PRINTF_LIKE(4, 5);
