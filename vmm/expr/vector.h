/* argv(): a vector of strings that ends with NULL, as one string. Private to this folder. */
#pragma once

#include "vmm/expr/evaluation.h"
#include "vmm/linux/structs.h"

struct vector_layout {
	bool is_narrow; /* its type says that the pointers have 32 bits */
	/* Otherwise these tell, for a vector in user memory: */
	struct field task_memory, memory_size;
	struct field task_status; /* only on x86-64 */
};

void vector_layout_read(const struct kernel *kernel, struct vector_layout *out);

/* Joins at most `most` strings with spaces. */
struct string vector_join(struct evaluation *eval, const struct vector_layout *layout, gva_t vector,
			  uint64_t most, char room[STRING_ROOM]);
