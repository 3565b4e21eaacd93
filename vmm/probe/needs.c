#include "vmm/probe/needs.h"

#include <string.h>

_Static_assert(sizeof(struct fetch) == 2 * sizeof(uint64_t) &&
		       sizeof(struct check) == 6 * sizeof(int) + 3 * sizeof(uint64_t) +
						       CHECK_LONGEST_CHAIN * sizeof(struct fetch),
	       "these are compared by their bytes");

int fetches_add(struct fetches *fetches, struct fetch fetch)
{
	for (int i = 0; i < fetches->count; i++)
		if (!memcmp(&fetches->items[i], &fetch, sizeof(fetch)))
			return EXO_FROM_FETCH + i;

	struct fetch *all = fetches->count < EXO_MAX_FETCHES ?
				    reallocarray(fetches->items, fetches->count + 1, sizeof(*all)) :
				    NULL;

	if (!all)
		return -1;
	all[fetches->count] = fetch;
	fetches->items = all;
	return EXO_FROM_FETCH + fetches->count++;
}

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

bool filter_has(const struct filter *filter, enum check_source source)
{
	for (size_t i = 0, at = 0; !filter->passes_all && i < filter->count; i++)
		for (size_t end = at + filter->sizes[i]; at < end; at++)
			if (filter->checks[at].source == source)
				return true;
	return false;
}

void needs_free(struct needs *needs)
{
	free(needs->fetches.items);
	free(needs->entry.checks);
	free(needs->exit.checks);
	*needs = (struct needs){ 0 };
}
