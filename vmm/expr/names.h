/* What a name means: an argument, a built-in, a constant or a kernel symbol, in that order. */
#pragma once

#include "vmm/expr/binder.h"

struct node *bind_name(struct binder *binder, const struct token *name);

/* The error for a node that `is_stray`. */
struct node *bind_refuse_stray(struct binder *binder, const struct token *name,
			       const struct node *node);

/* Is it an argument or a built-in? */
bool bind_is_local(const struct binder *binder, const char *name);
