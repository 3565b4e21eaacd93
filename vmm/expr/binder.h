/*
 * Turns a syntax tree into a program. A function that makes a node returns NULL with the error set,
 * and passes on a NULL operand. It may change its operands, which belong to it from then on.
 * Private to this folder.
 */
#pragma once

#include "vmm/expr/program.h"
#include "vmm/expr/syntax.h"

struct binder {
	const struct expr *expr;
	const struct kernel *kernel;
	const struct function *function; /* NULL outside a call */
	struct expr_program *program;
};

/* Sets an error at a token, and is NULL. */
#define bind_error(kind, binder, token, ...) \
	(syntax_error(kind, (binder)->expr->text, (token)->start, __VA_ARGS__), (struct node *)NULL)
#define bind_refuse(binder, token, ...) bind_error(ERROR_USAGE, binder, token, __VA_ARGS__)

/* bind.c. Only bind_any() lets through a symbol that has no type, or a stray name. */
struct node *bind_any(struct binder *binder, const struct syntax *syntax);
struct node *bind_value(struct binder *binder, const struct syntax *syntax);

/* names.c */
struct node *bind_name(struct binder *binder, const struct token *name);
struct node *bind_refuse_stray(struct binder *binder, const struct token *name,
			       const struct node *node);
bool bind_is_local(const struct binder *binder, const char *name);

/* lookup.c */
int bind_type(struct binder *binder, const struct syntax *syntax, struct ctype *out);
syntax_is_type bind_is_type;
bool bind_find_enumerator(const struct binder *binder, const char *name, int64_t *value,
			  struct type *type);

/* suggest.c */
struct nearest;
void suggest_members(struct nearest *nearest, struct type record);
void suggest_globals(struct nearest *nearest, const struct kernel *kernel);
void suggest_types(struct nearest *nearest, const struct kernel *kernel);

/* operators.c */
struct node *bind_unary(struct binder *binder, const struct syntax *syntax);
struct node *bind_binary(struct binder *binder, const struct syntax *syntax);
struct node *bind_choice(struct binder *binder, const struct syntax *syntax);
struct node *bind_cast(struct binder *binder, const struct syntax *syntax);

/* access.c */
struct node *bind_address(struct binder *binder, const struct syntax *syntax);
struct node *bind_dereference(struct binder *binder, const struct token *at, struct node *pointer);
struct node *bind_member(struct binder *binder, const struct syntax *syntax);
struct node *bind_index(struct binder *binder, const struct syntax *syntax);
struct node *bind_call(struct binder *binder, const struct syntax *syntax);

/* Moves a pointer by `count` elements, with OP_ADD or OP_SUBTRACT. */
struct node *bind_step(struct binder *binder, const struct token *at, enum operation operation,
		       struct node *pointer, struct node *count);

/* node.c: making nodes. */
struct node *node_leaf(struct binder *binder, enum operation operation, struct ctype type,
		       uint64_t number);
struct node *node_constant(struct binder *binder, struct ctype type, uint64_t number);
struct node *node_unary(struct binder *binder, enum operation operation, struct ctype type,
			struct node *operand);
struct node *node_binary(struct binder *binder, enum operation operation, struct ctype type,
			 struct node *left, struct node *right);

/* An `int` that compares operands of one type. */
struct node *node_compare(struct binder *binder, enum operation operation, struct node *left,
			  struct node *right);

/* The object of `type` that lies `offset` bytes past `address`. */
struct node *node_load(struct binder *binder, struct ctype type, struct node *address,
		       uint64_t offset);

/* Gives a node another type that does not change its 64 bits. */
struct node *node_retype(struct node *node, struct ctype type);

/* node.c: C's conversions. Those with a token refuse what cannot be converted. */
struct node *node_convert(struct binder *binder, struct node *node, struct ctype type);
struct ctype node_promoted_type(const struct node *node);
struct node *node_as_scalar(struct binder *binder, const struct token *at, struct node *node);
struct node *node_as_integer(struct binder *binder, const struct token *at, struct node *node);
struct node *node_as_string(struct binder *binder, const struct token *at, struct node *node);

/* A scalar that is 0 where `node` is false. Leaves the meaning of `node` as it is. */
struct node *node_as_truth(struct binder *binder, const struct token *at, struct node *node);
