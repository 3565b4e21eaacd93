/* Finding things by name, and keeping names for as long as the kernel. Private to vmm/linux. */
#pragma once

#include "vmm/base/map.h"

/* Of the name up to its first dot, so that a function's clones share its chain in an index. */
uint32_t name_hash(const char *name);

/* A set of strings. A zeroed pool is empty and ready. */
struct name_pool {
	struct map names;
};

/* The pool's own copy of `name`: the same pointer for the same text. */
const char *name_pool_intern(struct name_pool *pool, const char *name);
void name_pool_free(struct name_pool *pool);

bool name_is_identifier(const char *name);
