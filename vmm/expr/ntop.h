/* Binds ntop(), which takes an IP address in whatever form the kernel has it. */
#pragma once

#include "vmm/expr/binder.h"

struct node *bind_ntop(struct binder *binder, const struct token *at, struct node **operands);
