#include "vmm/expr/string_checks.h"

#include "vmm/expr/fetches.h"

/* The bytes that a string has to begin with. */
struct prefix {
	const char *bytes;
	size_t length;
	bool ends; /* a NUL has to follow */
	bool is_enough;
};

static struct prefix prefix_of(const struct node *literal, bool is_glob)
{
	const char *bytes = literal->data;
	size_t length = 0, whole = literal->number;

	while (length < whole && bytes[length] && !(is_glob && strchr("*?[\\", bytes[length])))
		length++;
	return (struct prefix){ bytes, length, length == whole,
				length == whole ||
					(is_glob && length == whole - 1 && bytes[length] == '*') };
}

static bool is_comm(const struct node *node)
{
	return node->operation == OP_STRING_FIELD && !node->field &&
	       node->number == offsetof(struct call, comm);
}

/* How many bytes of memory can belong to the string. 0 if the guest cannot get at them. */
static uint64_t extent_of(const struct node *string)
{
	const struct node *limit = string->operands[1];

	if (is_comm(string))
		return string->type.size;
	if (string->operation != OP_STRING_READ)
		return 0;
	if (!limit)
		return VALUE_MAX_STRING;
	return limit->operation == OP_CONSTANT && limit->number <= VALUE_MAX_STRING ?
		       limit->number :
		       0;
}

static bool check_word(const struct expr_program *program, const struct node *string,
		       struct prefix prefix, size_t at, size_t size, struct check *check)
{
	uint64_t bytes = 0;
	size_t within = 0;

	*check = (struct check){ .source = CHECK_COMM, .word = at / sizeof(bytes) };
	if (!is_comm(string)) {
		check->word = 0;
		if (!fetches_for_check(program, string->operands[0], at, size, check))
			return false;
		within = fetches_within_task(check);
	}
	if (at < prefix.length)
		memcpy(&bytes, prefix.bytes + at, MIN(size, prefix.length - at));
	check->low = bytes << 8 * within;
	check->mask = value_extend(UINT64_MAX, 8 * size, false) << 8 * within;
	return true;
}

size_t string_checks(const struct expr_program *program, const struct node *node,
		     struct check *checks, size_t most, bool *are_all)
{
	bool is_glob = node->operation == OP_STRING_MATCH;
	bool is_swapped = !is_glob && node->operands[0]->operation == OP_LITERAL;
	const struct node *string = node->operands[is_swapped];
	const struct node *literal = node->operands[!is_swapped];

	if (literal->operation != OP_LITERAL)
		return 0;

	struct prefix prefix = prefix_of(literal, is_glob);
	uint64_t extent = extent_of(string);
	size_t wanted = MIN(prefix.length + prefix.ends, extent), count = 0, at = 0;

	for (; at < wanted && count < most; at += sizeof(uint64_t))
		if (!check_word(program, string, prefix, at, MIN(wanted - at, sizeof(uint64_t)),
				&checks[count++]))
			return 0;
	*are_all = prefix.is_enough && prefix.length <= extent && at >= wanted;
	return count;
}
