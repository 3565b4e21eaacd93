/* Makes the nodes of a program, and folds those whose operands are constant. */
#pragma once

#include "vmm/expr/binder.h"

struct node *node_leaf(struct binder *binder, enum operation operation, struct ctype type,
		       uint64_t number);
/* Lies `offset` bytes into an OP_FIELD. */
struct node *node_within(struct binder *binder, enum operation operation, struct ctype type,
			 const struct node *whole, uint64_t offset);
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

/* Gives a node a copy of `data` to own. */
struct node *node_attach(struct node *node, const void *data, size_t size);

/* Gives a node another type that does not change its 64 bits. */
struct node *node_retype(struct node *node, struct ctype type);

/* C's conversions. Those with a token refuse what cannot be converted. */
struct node *node_convert(struct binder *binder, struct node *node, struct ctype type);
struct ctype node_promoted_type(const struct node *node);
struct node *node_as_scalar(struct binder *binder, const struct token *at, struct node *node);
struct node *node_as_integer(struct binder *binder, const struct token *at, struct node *node);
struct node *node_as_string(struct binder *binder, const struct token *at, struct node *node);

/* A scalar that is 0 where `node` is false. Leaves the meaning of `node` as it is. */
struct node *node_as_truth(struct binder *binder, const struct token *at, struct node *node);
