#include "vmm/expr/memo.h"

/* The bytes of a string or an __int128 follow, padded to whole words. */
struct remembered {
	const struct node *node;
	struct evaluation outcome;
	uint64_t number;
	uint32_t length;
	bool truncated;
};

_Static_assert(sizeof(struct remembered) <= MEMO_ROOM, "");

void memo_add(struct buffer *memo, const struct node *node, const struct evaluation *outcome,
	      uint64_t number, struct string string)
{
	struct remembered kept = { node, *outcome, number, string.length, string.truncated };
	size_t size = sizeof(kept) + align_up(string.length, sizeof(uint64_t));
	char *to = buffer_room(memo, size);

	if (!to)
		return;
	memcpy(to, &kept, sizeof(kept));
	memcpy(to + sizeof(kept), string.bytes, string.length);
	memo->size += size;
}

bool memo_recall(struct evaluation *eval, const struct node *node, uint64_t *number,
		 struct string *string)
{
	const struct remembered *kept;

	for (size_t at = 0; at < eval->memo->size;
	     at += sizeof(*kept) + align_up(kept->length, sizeof(uint64_t))) {
		kept = (const void *)(eval->memo->data + at);
		if (kept->node != node)
			continue;
		if (!eval->failure)
			evaluation_take_failure(eval, &kept->outcome);
		*number = kept->number;
		*string =
			(struct string){ (const char *)(kept + 1), kept->length, kept->truncated };
		return true;
	}
	return false;
}
