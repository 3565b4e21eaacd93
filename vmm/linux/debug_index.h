/* The files below some folders whose names are those of a kernel or of a module. */
#pragma once

#include "vmm/base/util.h"

struct debug_candidate {
	char *path;
	char name[]; /* the module's, as the kernel spells it; "" for a kernel */
};

/* A zeroed index is empty. */
struct debug_index {
	VECTOR(struct debug_candidate *) list;
};

/* `path` may be a file too. What cannot be read is passed over, as are links to folders. */
void debug_index_add(struct debug_index *index, const char *path, bool descends);
void debug_index_clear(struct debug_index *index);
