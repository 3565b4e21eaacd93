/* The values and failures of some nodes, kept from one evaluation for a later one. */
#pragma once

#include "vmm/expr/evaluation.h"
#include "vmm/expr/program.h"

#define MEMO_ROOM 128 /* that is enough for a number */

/* An __int128 goes in as the bytes of a string. Without memory, nothing is kept. */
void memo_add(struct buffer *memo, const struct node *node, const struct evaluation *outcome,
	      uint64_t number, struct string string);

/* With a memo: gives a node's number or string, or its failure, if the memo has it. */
bool memo_recall(struct evaluation *eval, const struct node *node, uint64_t *number,
		 struct string *string);
