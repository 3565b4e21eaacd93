/* Binds what is read from a task's own structs: its user and its cgroup. */
#pragma once

#include "vmm/expr/binder.h"

/* `task` is a pointer to a struct task_struct. */
struct node *bind_uid(struct binder *binder, const struct token *at, struct node *task);
struct node *bind_cgroup(struct binder *binder, const struct token *at, struct node *task);
