/* The lines with which a kernel announces a bug. */
#pragma once

#include <stdbool.h>

/* From the mildest to the worst. */
enum trouble {
	TROUBLE_NONE,
	TROUBLE_MATCH, /* a line that the user has asked about */
	TROUBLE_WARNING,
	TROUBLE_OOPS,
	TROUBLE_PANIC,
};

/* For one of the kernel's own records. `after_rule`: the one before it was a line of '='. */
enum trouble trouble_of(const char *text, unsigned int level, bool after_rule);

/* Is it the headline of a WARN()? Of a report by the slab allocator's checks? */
bool trouble_is_warn(const char *text);
bool trouble_is_slab(const char *text);
