/* Reaches into objects that are already bound: through pointers, and to members and elements. */
#pragma once

#include "vmm/expr/binder.h"

struct node *bind_dereference(struct binder *binder, const struct token *at, struct node *pointer);

/* `object` is a struct or union, and no pointer to one. */
struct node *bind_member_named(struct binder *binder, const struct token *at, const char *name,
			       struct node *object);

/* Of an array that was passed by value. */
struct node *bind_passed_element(struct binder *binder, const struct token *at, struct node *array,
				 const struct node *index);

/* Moves a pointer by `count` elements, with OP_ADD or OP_SUBTRACT. */
struct node *bind_step(struct binder *binder, const struct token *at, enum operation operation,
		       struct node *pointer, struct node *count);
