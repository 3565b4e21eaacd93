/* Binds what reaches into objects: & -> . [] and container_of(). */
#pragma once

#include "vmm/expr/binder.h"

struct node *bind_address(struct binder *binder, const struct syntax *syntax);
struct node *bind_member(struct binder *binder, const struct syntax *syntax);
struct node *bind_index(struct binder *binder, const struct syntax *syntax);
struct node *bind_container_of(struct binder *binder, const struct syntax *syntax);
