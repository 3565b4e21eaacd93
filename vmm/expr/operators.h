/* Binds arithmetic, comparisons, logic and casts, with C's conversions. */
#pragma once

#include "vmm/expr/binder.h"

struct node *bind_unary(struct binder *binder, const struct syntax *syntax);
struct node *bind_binary(struct binder *binder, const struct syntax *syntax);
struct node *bind_choice(struct binder *binder, const struct syntax *syntax);
struct node *bind_cast(struct binder *binder, const struct syntax *syntax);
