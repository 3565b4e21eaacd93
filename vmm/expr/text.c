/* Evaluates strings, and the operators that take them. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "vmm/expr/path.h"
#include "vmm/linux/generated.h"

static const char too_long[] = "string too long to compare";

static struct text text_of(const char *bytes, size_t most)
{
	size_t length = strnlen(bytes, most);

	return (struct text){ bytes, MIN(length, VALUE_MAX_STRING), length > VALUE_MAX_STRING };
}

static struct text read_text(struct run *run, const struct node *node, char room[TEXT_ROOM])
{
	const struct node *limit = node->operands[1];
	gva_t address = run_number(run, node->operands[0]);
	uint64_t most = limit ? run_number(run, limit) : UINT64_MAX;

	if (limit && limit->type.is_signed && (int64_t)most < 0)
		run_fail(run, "negative length");
	if (run->failure || !most)
		return text_of("", 0);

	int length = kernel_read_string(run->kernel, run_task(run), address, room,
					MIN(most, TEXT_ROOM - 1) + 1);

	if (length < 0) {
		run_fail_at(run, address);
		run_blame_pointer(run, node->operands[0]);
	}
	return text_of(room, MAX(length, 0));
}

static struct text name_caller(const struct run *run, char room[TEXT_ROOM])
{
	gva_t address = kernel_strip_pointer(run->kernel, run->call->caller);
	struct symbol symbol;

	if (symbol_of_caller(run->kernel, address, run->call->ts, &symbol))
		return text_of(symbol.name, TEXT_ROOM);
	snprintf(room, TEXT_ROOM, "0x%" PRIx64, address);
	return text_of(room, TEXT_ROOM);
}

struct text run_text(struct run *run, const struct node *node, char room[TEXT_ROOM])
{
	struct text text;

	if (run->memo && run_recall(run, node, &(uint64_t){ 0 }, &text))
		return text;
	switch (node->operation) {
	case OP_LITERAL:
		return (struct text){ node->data, node->number, false };
	case OP_TEXT_FIELD:
		return text_of((const char *)run->call + node->number, node->type.size);
	case OP_TEXT_READ:
		return read_text(run, node, room);
	case OP_FUNCTION:
		return text_of(run->call->function->name, TEXT_ROOM);
	case OP_CALLER:
		return name_caller(run, room);
	case OP_PATH:
		return run_path(run, node, room);
	default:
		return run_text(run, node->operands[run_number(run, node->operands[0]) ? 1 : 2],
				room);
	}
}

static bool equal(struct run *run, struct text a, struct text b)
{
	if (a.length != b.length || memcmp(a.bytes, b.bytes, a.length) != 0)
		return false;
	if (a.truncated && b.truncated)
		run_fail(run, too_long);
	return a.truncated == b.truncated;
}

static const char *terminate(struct text text, char room[TEXT_ROOM])
{
	memmove(room, text.bytes, text.length);
	room[text.length] = '\0';
	return room;
}

static bool match(struct run *run, const char *subject, bool truncated, const char *pattern)
{
	size_t length = strlen(pattern);
	bool matches = !fnmatch(pattern, subject, 0);
	bool open_ended = length && pattern[length - 1] == '*' &&
			  (length == 1 || pattern[length - 2] != '\\');

	/* Of a string whose end is unknown, only a match that takes any end is certain. */
	if (truncated && !(matches && open_ended))
		run_fail(run, too_long);
	return matches;
}

static uint64_t character_at(struct run *run, const struct node *node, struct text text)
{
	uint64_t index = run_number(run, node->operands[1]);

	if (index < text.length)
		return value_extend(text.bytes[index], 8, node->is_signed);
	return (int64_t)index < 0 || text.truncated ? run_fail(run, "index out of range") : 0;
}

uint64_t run_text_operation(struct run *run, const struct node *node)
{
	char left_room[TEXT_ROOM], right_room[TEXT_ROOM];
	struct text left = run_text(run, node->operands[0], left_room);

	if (node->operation == OP_TEXT_AT)
		return character_at(run, node, left);

	struct text right = run_text(run, node->operands[1], right_room);

	if (run->failure)
		return 0;
	if (node->operation == OP_TEXT_EQUAL)
		return equal(run, left, right);
	if (right.truncated)
		return run_fail(run, too_long);
	return match(run, terminate(left, left_room), left.truncated, terminate(right, right_room));
}
