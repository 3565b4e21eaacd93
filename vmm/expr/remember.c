/* Keeps what an expression's parts have read at a call's entry, for an evaluation at its return. */
#include "vmm/expr/evaluate.h"
#include "vmm/expr/memo.h"
#include "vmm/expr/string.h"
#include "vmm/expr/wide.h"

static void remember(const struct evaluation *context, const struct node *node, struct buffer *memo)
{
	struct evaluation outcome = { .kernel = context->kernel, .call = context->call };
	struct string string = { .bytes = "" };
	char room[STRING_ROOM];
	uint64_t number = 0;

	if (node_is_wide(node)) {
		unsigned __int128 wide = evaluate_wide(&outcome, node);

		string = (struct string){ memcpy(room, &wide, sizeof(wide)), sizeof(wide), false };
	} else if (ctype_is_scalar(node->type)) {
		number = evaluate_number(&outcome, node);
	} else {
		string = evaluate_string(&outcome, node, room);
	}
	if (!evaluation_failed_as(&outcome, FAILURE_ABSENT))
		memo_add(memo, node, &outcome, number, string);
}

/* Every part by itself, since an evaluation skips some and stops at its first failure. */
static void remember_all(const struct evaluation *context, const struct node *node,
			 struct buffer *memo)
{
	if (!node)
		return;
	if (node_reads_memory(node) &&
	    (ctype_is_scalar(node->type) || node->type.kind == CTYPE_STRING))
		remember(context, node, memo);
	for (size_t i = 0; i < ARRAY_SIZE(node->operands); i++)
		remember_all(context, node->operands[i], memo);
}

void expr_remember(const struct expr_program *program, const struct call *call, struct buffer *memo)
{
	remember_all(&(struct evaluation){ .kernel = program->kernel, .call = call },
		     program->value, memo);
}
