/* Binds what reaches into objects: * & -> . [] and the functions str() and path(). */
#pragma once

#include "vmm/expr/binder.h"

struct node *bind_address(struct binder *binder, const struct syntax *syntax);
struct node *bind_dereference(struct binder *binder, const struct token *at, struct node *pointer);
struct node *bind_member(struct binder *binder, const struct syntax *syntax);
struct node *bind_index(struct binder *binder, const struct syntax *syntax);
struct node *bind_call(struct binder *binder, const struct syntax *syntax);

/* Moves a pointer by `count` elements, with OP_ADD or OP_SUBTRACT. */
struct node *bind_step(struct binder *binder, const struct token *at, enum operation operation,
		       struct node *pointer, struct node *count);
