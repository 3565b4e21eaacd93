/* Evaluates scalars. It, wide.h and string.h call each other as the operands of a node demand. */
#pragma once

#include "vmm/expr/evaluation.h"
#include "vmm/expr/program.h"

/* The low 64 bits of any scalar. */
uint64_t evaluate_number(struct evaluation *eval, const struct node *node);

/* Reads what an OP_LOAD names. */
bool evaluate_place(struct evaluation *eval, const struct node *node, void *to, size_t size);

/* After a failure to read through `address`: looks whether that is an offset from no object. */
void evaluation_blame_pointer(struct evaluation *eval, const struct node *address);
