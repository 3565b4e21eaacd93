#include "vmm/expr/string.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "vmm/expr/evaluate.h"
#include "vmm/expr/ip.h"
#include "vmm/expr/memo.h"
#include "vmm/expr/path.h"
#include "vmm/expr/vector.h"
#include "vmm/expr/wide.h"
#include "vmm/linux/cgroup.h"
#include "vmm/linux/generated.h"

static const char too_long[] = "string too long to compare";

static struct string string_of(const char *bytes, size_t most)
{
	size_t length = strnlen(bytes, most);

	return (struct string){ bytes, MIN(length, VALUE_MAX_STRING), length > VALUE_MAX_STRING };
}

static uint64_t evaluate_limit(struct evaluation *eval, const struct node *limit)
{
	uint64_t most = limit ? evaluate_number(eval, limit) : UINT64_MAX;

	if (limit && limit->type.is_signed && (int64_t)most < 0)
		evaluation_fail(eval, "negative length");
	return most;
}

static struct string read_string(struct evaluation *eval, const struct node *node,
				 char room[STRING_ROOM])
{
	gva_t address = evaluate_number(eval, node->operands[0]);
	uint64_t most = evaluate_limit(eval, node->operands[1]);

	if (eval->failure || !most)
		return string_of("", 0);

	size_t length = evaluation_read_string(eval, address, room, MIN(most, STRING_ROOM - 1) + 1);

	if (eval->failure)
		evaluation_blame_pointer(eval, node->operands[0]);
	return string_of(room, length);
}

/* The name of the symbol that holds `address`, which may be a return address; or else its digits.
 */
static struct string name_address(const struct evaluation *eval, gva_t address, bool is_return,
				  char room[STRING_ROOM])
{
	const struct kernel *kernel = eval->kernel;
	gva_t plain = kernel_strip_pointer(kernel, address);
	uint64_t ts = eval->call ? eval->call->ts : 0;
	struct symbol symbol;

	if (is_return ? symbol_of_caller(kernel, plain, ts, &symbol) :
			symbol_at(kernel, plain, &symbol) ||
				generated_symbol_of_return(kernel, plain + 1, ts, &symbol))
		return string_of(symbol.name, STRING_ROOM);
	snprintf(room, STRING_ROOM, "0x%" PRIx64, is_return ? plain : address);
	return string_of(room, STRING_ROOM);
}

static struct string read_cgroup(struct evaluation *eval, const struct node *node,
				 char room[STRING_ROOM])
{
	gva_t task = evaluate_number(eval, node->operands[0]);

	_Static_assert(CGROUP_PATH_SIZE <= STRING_ROOM, "a cgroup's path fits a string");
	if (eval->failure)
		return string_of("", 0);

	int length = cgroup_path(eval->kernel, node->data, task, room);

	if (length < 0) {
		evaluation_fail(eval, "unreadable cgroup");
		evaluation_blame_pointer(eval, node->operands[0]);
	}
	return string_of(room, MAX(length, 0));
}

static struct string read_vector(struct evaluation *eval, const struct node *node,
				 char room[STRING_ROOM])
{
	gva_t vector = evaluate_number(eval, node->operands[0]);

	return vector_join(eval, node->data, vector, evaluate_limit(eval, node->operands[1]), room);
}

static struct string name_ip_value(struct evaluation *eval, const struct node *node,
				   char room[STRING_ROOM])
{
	uint64_t family = evaluate_number(eval, node->operands[1]);

	return ip_of_number(eval, family, evaluate_wide(eval, node->operands[0]), node->number,
			    room);
}

static struct string read_ip(struct evaluation *eval, const struct node *node,
			     char room[STRING_ROOM])
{
	const struct node *named = node->operands[1];
	uint64_t family = named ? evaluate_number(eval, named) : 0;
	gva_t object = evaluate_number(eval, node->operands[0]);

	if (eval->failure)
		return string_of("", 0);

	struct string text = ip_read(eval, named ? family : ip_read_family(eval, object), object,
				     node->number, room);

	if (eval->failure)
		evaluation_blame_pointer(eval, node->operands[0]);
	return text;
}

static struct string string_in_field(struct evaluation *eval, const struct node *node)
{
	size_t size = node->type.size;
	const char *bytes = evaluation_field(eval, node, &size);

	return string_of(bytes ?: "", bytes ? size : 0);
}

struct string evaluate_string(struct evaluation *eval, const struct node *node,
			      char room[STRING_ROOM])
{
	struct string string;

	if (eval->memo && memo_recall(eval, node, &(uint64_t){ 0 }, &string))
		return string;
	switch (node->operation) {
	case OP_LITERAL:
		return (struct string){ node->data, node->number, false };
	case OP_STRING_FIELD:
		return string_in_field(eval, node);
	case OP_STRING_READ:
		return read_string(eval, node, room);
	case OP_FUNCTION:
		return string_of(eval->call->function->name, STRING_ROOM);
	case OP_CALLER:
		return name_address(eval, eval->call->caller, true, room);
	case OP_SYMBOL:
		return name_address(eval, evaluate_number(eval, node->operands[0]), false, room);
	case OP_CGROUP:
		return read_cgroup(eval, node, room);
	case OP_VECTOR:
		return read_vector(eval, node, room);
	case OP_IP_VALUE:
		return name_ip_value(eval, node, room);
	case OP_IP_READ:
		return read_ip(eval, node, room);
	case OP_PATH:
		return evaluate_path(eval, node, evaluate_number(eval, node->operands[0]), room);
	default:
		return evaluate_string(
			eval, node->operands[evaluate_number(eval, node->operands[0]) ? 1 : 2],
			room);
	}
}

static bool equal(struct evaluation *eval, struct string a, struct string b)
{
	if (a.length != b.length || memcmp(a.bytes, b.bytes, a.length) != 0)
		return false;
	if (a.truncated && b.truncated)
		evaluation_fail(eval, too_long);
	return a.truncated == b.truncated;
}

static const char *terminate(struct string string, char room[STRING_ROOM])
{
	memmove(room, string.bytes, string.length);
	room[string.length] = '\0';
	return room;
}

static bool match(struct evaluation *eval, const char *subject, bool truncated, const char *pattern)
{
	size_t length = strlen(pattern);
	bool matches = !fnmatch(pattern, subject, 0);
	bool open_ended = length && pattern[length - 1] == '*' &&
			  (length == 1 || pattern[length - 2] != '\\');

	/* Where the end is unknown, only a wrong start and a match that takes any end are certain.
	 */
	if (truncated && !(matches && open_ended) &&
	    !strncmp(pattern, subject, MIN(strcspn(pattern, "*?[\\"), strlen(subject))))
		evaluation_fail(eval, too_long);
	return matches;
}

static uint64_t character_at(struct evaluation *eval, const struct node *node, struct string string)
{
	uint64_t index = evaluate_number(eval, node->operands[1]);

	if (index < string.length)
		return value_extend(string.bytes[index], 8, node->is_signed);
	return (int64_t)index < 0 || string.truncated ?
		       evaluation_fail(eval, "index out of range") :
		       0;
}

uint64_t evaluate_string_operation(struct evaluation *eval, const struct node *node)
{
	char left_room[STRING_ROOM], right_room[STRING_ROOM];
	struct string left = evaluate_string(eval, node->operands[0], left_room);

	if (node->operation == OP_STRING_AT)
		return character_at(eval, node, left);

	struct string right = evaluate_string(eval, node->operands[1], right_room);

	if (eval->failure)
		return 0;
	if (node->operation == OP_STRING_EQUAL)
		return equal(eval, left, right);
	if (right.truncated)
		return evaluation_fail(eval, too_long);
	return match(eval, terminate(left, left_room), left.truncated,
		     terminate(right, right_room));
}
