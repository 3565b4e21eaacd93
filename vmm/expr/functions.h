/* The functions that an expression can call, such as str(p). */
#pragma once

#include "vmm/expr/binder.h"

struct builtin_function {
	const char *name;
	/* The operands are bound, and NULL behind the last. */
	struct node *(*bind)(struct binder *binder, const struct token *at, struct node **operands);
	size_t fewest, most;
	const char *usage;
	bool takes_symbol; /* its first operand may be a kernel symbol without a type */
};

/* For a SYNTAX_CALL. Checks the number of its operands. */
const struct builtin_function *builtin_function_find(struct binder *binder,
						     const struct syntax *syntax);
