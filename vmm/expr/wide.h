/* Evaluates __int128, apart from the rest so that ordinary numbers stay quick. */
#pragma once

#include "vmm/expr/evaluation.h"
#include "vmm/expr/program.h"

/* Takes any scalar. */
unsigned __int128 evaluate_wide(struct evaluation *eval, const struct node *node);

/* Takes a comparison of two wide operands. */
bool evaluate_wide_comparison(struct evaluation *eval, const struct node *node);
