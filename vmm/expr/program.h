/*
 * A bound expression: a tree in which every name, offset and conversion is settled. A scalar is
 * held in 64 bits, extended by its sign, unless it is an __int128. Private to this folder.
 */
#pragma once

#include "vmm/expr/ctype.h"
#include "vmm/expr/expr.h"

enum operation {
	OP_CONSTANT,
	OP_FIELD, /* lies `number` bytes into struct call, or into the `field` of its event */
	OP_LOAD, /* lies at the address in operand 0 */
	OP_CURRENT,
	OP_PER_CPU, /* the pointer in operand 0, moved to the copy of the CPU in operand 1 */

	/* From here to OP_CHOICE, constant operands give a constant. */
	OP_CONVERT,
	OP_ERRNO,
	OP_WIDEN_ERROR, /* see value_widen_error() */
	OP_SWAP_BYTES,
	OP_ADD,
	OP_SUBTRACT,
	OP_MULTIPLY,
	OP_DIVIDE,
	OP_REMAINDER,
	OP_SHIFT_LEFT,
	OP_SHIFT_RIGHT,
	OP_BIT_AND,
	OP_BIT_OR,
	OP_BIT_XOR,
	OP_EQUAL,
	OP_NOT_EQUAL,
	OP_LESS,
	OP_LESS_EQUAL,
	OP_GREATER,
	OP_GREATER_EQUAL,
	OP_AND,
	OP_OR,
	OP_CHOICE, /* of scalars or of strings */

	/* Scalars from strings. */
	OP_STRING_EQUAL,
	OP_STRING_MATCH,
	OP_STRING_AT,

	/* Strings. */
	OP_LITERAL, /* `number` bytes at `data` */
	OP_STRING_FIELD, /* at most `type.size` bytes, placed as an OP_FIELD */
	OP_STRING_READ, /* at the address in operand 0, at most as long as operand 1, if any */
	OP_FUNCTION,
	OP_CALLER,
	OP_PATH, /* operand 0 points to a struct path if `number` is set, else to a dentry */
	OP_CGROUP, /* of the task in operand 0 */
	OP_VECTOR, /* at most operand 1 strings, from the vector at operand 0 */
	OP_SYMBOL, /* that holds the address in operand 0 */
	OP_IP_VALUE, /* operand 0 is an IP address of `number` bytes, and operand 1 its family */
	OP_IP_READ, /* the same through a pointer. A struct sockaddr needs no operand 1. */

	OP_STACK,
};

struct node {
	enum operation operation;
	uint8_t width; /* of the result, in bits */
	uint8_t bit_offset;
	bool is_signed; /* the result; in a comparison, the operands */
	bool is_place; /* an OP_LOAD or OP_FIELD as it was written, which & and . can use */
	bool is_bitfield;
	bool is_symbol;
	bool is_stray; /* a function or an enumerator whose name might have meant an argument */
	bool is_character; /* an OP_LITERAL that is also a number */
	struct node *operands[3];
	uint64_t number;
	const struct parameter *field;
	void *data; /* owned: a literal's bytes, or the layout that its operation reads by */
	const struct token *bare_name; /* while binding: of an OP_PER_CPU whose CPU is not named */
	struct ctype type;
	struct node *next; /* in the program's list of all nodes */
};

/* The data of an OP_PER_CPU. */
struct per_cpu_bases {
	gva_t table;
	int count;
};

struct expr_program {
	const struct kernel *kernel;
	const struct node *value;
	const struct node *truth; /* NULL if the value has none */
	struct ctype type; /* as written, before a `char *` became a string */
	unsigned int traits;
	uint32_t pointer_words; /* a bit for each argument word that is declared a pointer */
	struct node *nodes;
};

/* Of an OP_FIELD or OP_STRING_FIELD that is a whole field whose size differs from record to record.
 */
static inline bool node_has_varying_size(const struct node *node)
{
	return node->field && node->field->place != PLACE_RECORD && !ctype_is_scalar(node->type);
}

static inline bool node_is_wide(const struct node *node)
{
	return node->width > 64;
}

/* Does the node itself, apart from its operands? */
static inline bool node_reads_memory(const struct node *node)
{
	switch (node->operation) {
	case OP_LOAD:
	case OP_PER_CPU:
	case OP_STRING_READ:
	case OP_PATH:
	case OP_CGROUP:
	case OP_VECTOR:
	case OP_IP_READ:
		return true;
	default:
		return false;
	}
}
