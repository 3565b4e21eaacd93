/* Finds types and enumerators by name: C's own, the kernel's, and those of the traced module. */
#pragma once

#include "vmm/expr/binder.h"

int bind_type(struct binder *binder, const struct syntax *syntax, struct ctype *out);
syntax_is_type bind_is_type;
bool bind_find_enumerator(const struct binder *binder, const char *name, int64_t *value,
			  struct type *type);
