/* The walk over a syntax tree, by which an operator binds its operands. */
#pragma once

#include "vmm/expr/binder.h"

/* Only bind_any() lets through a symbol that has no type, or a stray name. */
struct node *bind_any(struct binder *binder, const struct syntax *syntax);
struct node *bind_value(struct binder *binder, const struct syntax *syntax);
