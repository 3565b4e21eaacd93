/* Checks for the comparison of a string with a literal or a glob, a word at a time. */
#pragma once

#include "vmm/expr/program.h"

/*
 * For an OP_STRING_EQUAL or OP_STRING_MATCH. It is false if any of them fails, and with `are_all`
 * true if none does. Returns their number, and leaves their exits to the caller.
 */
size_t string_checks(const struct expr_program *program, const struct node *node,
		     struct check *checks, size_t most, bool *are_all);
