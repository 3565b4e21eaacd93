/*
 * The state of turning a syntax tree into a program. A function that takes it and makes a node
 * returns NULL with the error set, and passes on a NULL operand. It may change its operands, which
 * belong to it from then on. Private to this folder.
 */
#pragma once

#include "vmm/expr/program.h"
#include "vmm/expr/syntax.h"

struct binder {
	const struct expr *expr;
	const struct kernel *kernel;
	const struct function *function; /* NULL outside a call */
	struct expr_program *program;
};

/* Sets an error at a token, and is NULL. */
#define bind_error(kind, binder, token, ...) \
	(syntax_error(kind, (binder)->expr->text, (token)->start, __VA_ARGS__), (struct node *)NULL)
#define bind_refuse(binder, token, ...) bind_error(ERROR_USAGE, binder, token, __VA_ARGS__)
