/*
 * A bound expression: a tree in which every name, offset and conversion is settled. A scalar is
 * held in 64 bits, extended by its sign, unless it is an __int128. Private to this folder.
 */
#pragma once

#include "vmm/expr/ctype.h"
#include "vmm/expr/expr.h"

enum operation {
	OP_CONSTANT,
	OP_FIELD, /* lies `number` bytes into struct call */
	OP_LOAD, /* lies at the address in operand 0 */
	OP_CURRENT,

	/* From here to OP_CHOICE, constant operands give a constant. */
	OP_CONVERT,
	OP_ERRNO,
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
	OP_TEXT_EQUAL,
	OP_TEXT_MATCH,
	OP_TEXT_AT,

	/* Strings. */
	OP_LITERAL, /* `number` bytes at `data` */
	OP_TEXT_FIELD, /* at most `type.size` bytes, `number` bytes into struct call */
	OP_TEXT_READ, /* at the address in operand 0, at most as long as operand 1, if any */
	OP_FUNCTION,
	OP_CALLER,
	OP_PATH, /* operand 0 points to a struct path if `number` is set, else to a dentry */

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
	void *data; /* owned: a literal's bytes, or a struct path_layout */
	struct ctype type;
	struct node *next; /* in the program's list of all nodes */
};

struct expr_program {
	const struct kernel *kernel;
	const struct node *value;
	const struct node *truth; /* NULL if the value has none */
	struct ctype type; /* as written, before a `char *` became a string */
	unsigned int traits;
	struct node *nodes;
};

/* One evaluation. After a failure, values mean nothing and no more memory is read. */
struct run {
	const struct kernel *kernel;
	const struct call *call;
	const struct buffer *memo; /* or NULL */
	const char *failure;
	enum failure kind;
	gva_t address; /* that could not be read */
	bool has_address;
};

struct text {
	const char *bytes;
	size_t length;
	bool truncated;
};

/* One byte more than a value holds tells whether it was cut short, and one is for a NUL. */
#define TEXT_ROOM (VALUE_MAX_STRING + 2)

uint64_t run_number(struct run *run, const struct node *node);

static inline bool node_is_wide(const struct node *node)
{
	return node->width > 64;
}

/* wide.c. The first takes any scalar, and the second a comparison of two wide ones. */
unsigned __int128 run_wide(struct run *run, const struct node *node);
bool run_wide_comparison(struct run *run, const struct node *node);

/* The bytes may be put anywhere in `room`. */
struct text run_text(struct run *run, const struct node *node, char room[TEXT_ROOM]);

/* OP_TEXT_EQUAL, OP_TEXT_MATCH and OP_TEXT_AT. */
uint64_t run_text_operation(struct run *run, const struct node *node);

/* These keep the first failure, and return 0. The second follows a read that has just failed. */
uint64_t run_fail(struct run *run, const char *why);
uint64_t run_fail_at(struct run *run, gva_t address);

void run_take_failure(struct run *run, const struct run *from);

static inline bool run_failed_as(const struct run *run, enum failure kind)
{
	return run->failure && run->kind == kind;
}

/* After a failure to read through `address`: looks whether that is an offset from no object. */
void run_blame_pointer(struct run *run, const struct node *address);

/* With a memo: gives a node's number or text, or its failure, if the memo has it. */
bool run_recall(struct run *run, const struct node *node, uint64_t *number, struct text *text);

/* Reads what an OP_LOAD names. */
bool run_read_place(struct run *run, const struct node *node, void *to, size_t size);
bool run_read(struct run *run, gva_t address, void *to, size_t size);

static inline gva_t run_task(const struct run *run)
{
	return run->call ? run->call->task : 0;
}
