/* Evaluates strings, and the operators that take them. */
#pragma once

#include "vmm/expr/evaluation.h"
#include "vmm/expr/program.h"

/* The bytes may be put anywhere in `room`. */
struct string evaluate_string(struct evaluation *eval, const struct node *node,
			      char room[STRING_ROOM]);

/* OP_STRING_EQUAL, OP_STRING_MATCH and OP_STRING_AT. */
uint64_t evaluate_string_operation(struct evaluation *eval, const struct node *node);
