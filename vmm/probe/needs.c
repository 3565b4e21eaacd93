#include "vmm/probe/needs.h"

#include <string.h>

_Static_assert(sizeof(struct check) == 2 * sizeof(int) + 3 * sizeof(uint64_t) + 2 * sizeof(int),
	       "checks are compared by their bytes");

void filter_add(struct filter *filter, const struct check *checks, size_t count)
{
	size_t used = 0;

	if (filter->passes_all)
		return;
	for (size_t i = 0; i < filter->count; used += filter->sizes[i++])
		if (filter->sizes[i] == count &&
		    !memcmp(filter->checks + used, checks, count * sizeof(*checks)))
			return;

	struct check *all = count && filter->count < FILTER_MOST_CONDITIONS ?
				    reallocarray(filter->checks, used + count, sizeof(*all)) :
				    NULL;

	filter->passes_all = !all;
	if (!all)
		return;
	memcpy(all + used, checks, count * sizeof(*checks));
	filter->checks = all;
	filter->sizes[filter->count++] = count;
}

void needs_free(struct needs *needs)
{
	free(needs->entry.checks);
	free(needs->exit.checks);
	*needs = (struct needs){ 0 };
}
