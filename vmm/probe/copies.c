#include "vmm/probe/copies.h"

#include <string.h>

#include "vmm/base/error.h"

struct copy {
	gva_t address;
	uint64_t size;
	char bytes[];
};

_Static_assert(sizeof(struct copy) == EXO_COPY_HEAD_WORDS * sizeof(uint64_t), "");

/* The next one of this address from word `*at` on, or NULL. */
static const struct copy *find(const struct copies *copies, gva_t address, size_t *at)
{
	while (copies->count - *at >= EXO_COPY_HEAD_WORDS) {
		const struct copy *copy = (const struct copy *)(copies->words + *at);
		size_t left = copies->count - *at - EXO_COPY_HEAD_WORDS;

		if (copy->size > left * sizeof(uint64_t))
			break;
		*at += EXO_COPY_HEAD_WORDS + align_up(copy->size, 8) / sizeof(uint64_t);
		if (copy->address == address)
			return copy;
	}
	return NULL;
}

/* Of `size` bytes, or with `is_string` of fewer that hold a NUL. */
static const struct copy *find_enough(struct copies *copies, gva_t address, size_t size,
				      bool is_string)
{
	bool is_null = false;
	size_t at = 0;

	for (const struct copy *copy; (copy = find(copies, address, &at));) {
		if (!copy->size)
			is_null = true;
		else if (address != EXO_COPY_OF_STACK &&
			 (copy->size >= size || (is_string && memchr(copy->bytes, 0, copy->size))))
			return copy;
	}
	copies->have_missed |= !is_null;
	error_set("the guest has made no copy of that memory");
	return NULL;
}

int copies_read(struct copies *copies, gva_t address, void *to, size_t size)
{
	const struct copy *copy = size ? find_enough(copies, address, size, false) : NULL;

	if (copy)
		memcpy(to, copy->bytes, size);
	return copy || !size ? 0 : -1;
}

int copies_read_string(struct copies *copies, gva_t address, char *to, size_t size)
{
	const struct copy *copy = find_enough(copies, address, size - 1, true);

	if (!copy)
		return -1;

	size_t length = strnlen(copy->bytes, MIN(copy->size, size - 1));

	*(char *)mempcpy(to, copy->bytes, length) = '\0';
	return (int)length;
}

const gva_t *copies_stack(struct copies *copies, size_t *count)
{
	size_t at = 0;
	const struct copy *copy = find(copies, EXO_COPY_OF_STACK, &at);

	while (copy && !copy->size)
		copy = find(copies, EXO_COPY_OF_STACK, &at);
	copies->have_missed |= !copy;
	*count = copy ? copy->size / sizeof(gva_t) : 0;
	return copy ? (const gva_t *)copy->bytes : NULL;
}
