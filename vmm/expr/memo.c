/* Keeps what an expression's parts have read at a call's entry, for an evaluation at its return. */
#include "vmm/expr/program.h"

/* The bytes of a string or an __int128 follow, padded to whole words. */
struct remembered {
	const struct node *node;
	struct run outcome;
	uint64_t number;
	uint32_t length;
	bool truncated;
};

static void remember(const struct run *context, const struct node *node, struct buffer *memo)
{
	struct remembered kept = {
		.node = node, .outcome = { .kernel = context->kernel, .call = context->call }
	};
	struct text text = { .bytes = "" };
	char room[TEXT_ROOM];

	if (node_is_wide(node)) {
		unsigned __int128 number = run_wide(&kept.outcome, node);

		text = (struct text){ memcpy(room, &number, sizeof(number)), sizeof(number),
				      false };
	} else if (node->operation == OP_LOAD) {
		kept.number = run_number(&kept.outcome, node);
	} else {
		text = run_text(&kept.outcome, node, room);
	}
	if (run_failed_as(&kept.outcome, FAILURE_ABSENT))
		return;
	kept.length = text.length;
	kept.truncated = text.truncated;

	size_t size = sizeof(kept) + align_up(text.length, sizeof(uint64_t));
	char *to = buffer_room(memo, size);

	if (!to)
		return;
	memcpy(to, &kept, sizeof(kept));
	memcpy(to + sizeof(kept), text.bytes, text.length);
	memo->size += size;
}

/* Every part by itself, since an evaluation skips some and stops at its first failure. */
static void remember_all(const struct run *context, const struct node *node, struct buffer *memo)
{
	if (!node)
		return;
	if ((node->operation == OP_LOAD && ctype_is_scalar(node->type)) ||
	    node->operation == OP_TEXT_READ || node->operation == OP_PATH)
		remember(context, node, memo);
	for (size_t i = 0; i < ARRAY_SIZE(node->operands); i++)
		remember_all(context, node->operands[i], memo);
}

void expr_remember(const struct expr_program *program, const struct call *call, struct buffer *memo)
{
	remember_all(&(struct run){ .kernel = program->kernel, .call = call }, program->value,
		     memo);
}

bool run_recall(struct run *run, const struct node *node, uint64_t *number, struct text *text)
{
	const struct remembered *kept;

	for (size_t at = 0; at < run->memo->size;
	     at += sizeof(*kept) + align_up(kept->length, sizeof(uint64_t))) {
		kept = (const void *)(run->memo->data + at);
		if (kept->node != node)
			continue;
		if (!run->failure)
			run_take_failure(run, &kept->outcome);
		*number = kept->number;
		*text = (struct text){ (const char *)(kept + 1), kept->length, kept->truncated };
		return true;
	}
	return false;
}
