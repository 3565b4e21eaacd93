/* What a name means: an argument, a built-in, a constant or a kernel symbol, in that order. */
#pragma once

#include "vmm/expr/binder.h"

struct node *bind_name(struct binder *binder, const struct token *name);

/* The error for a node that `is_stray`. */
struct node *bind_refuse_stray(struct binder *binder, const struct token *name,
			       const struct node *node);

/* Is it an argument or a built-in? */
bool bind_is_local(const struct binder *binder, const char *name);

/*
 * `uid` and `cgroup` come before the kernel's names only where a value is wanted, so that `&uid` is
 * still the address of a variable of that name.
 */
bool bind_is_task_builtin(const struct binder *binder, const struct token *name);
struct node *bind_task_builtin(struct binder *binder, const struct token *name);

/* Is it the `args` of `args->name`? A function's own argument of that name comes first. */
bool bind_is_args(const struct binder *binder, const struct token *name);
struct node *bind_argument(struct binder *binder, const struct token *name);
