/* Places in the kernel's source. Their strings last as long as the kernel. */
#pragma once

#include <stddef.h>

struct source_line {
	const char *function; /* NULL in assembly */
	const char *file; /* from the top of the kernel's tree, if it lies there */
	unsigned int line;
};

/* Never empty. */
struct source_lines {
	size_t count;
	struct source_line items[];
};
