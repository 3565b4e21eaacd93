/* Types by their C spelling, which is all that the kernel's tables of events and system calls have.
 */
#pragma once

#include "vmm/base/map.h"
#include "vmm/linux/types.h"

/* An index of the core's pointer and array types, made on first use. Start with `kernel` set. */
struct spellings {
	const struct kernel *kernel;
	struct map derived;
};

void spellings_free(struct spellings *spellings);

/* Of "const char *const *" or "umode_t". A pointer to what is unknown is a `void *`. */
bool spelling_type(struct spellings *spellings, const char *text, struct type *out);

/* An integer of 1, 2, 4 or 8 bytes. */
bool spelling_integer(const struct spellings *spellings, uint32_t size, bool is_signed,
		      struct type *out);

/* An array of such integers, with any number of elements. */
bool spelling_array(struct spellings *spellings, uint32_t size, bool is_signed, struct type *out);
