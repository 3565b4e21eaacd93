#include "vmm/probe/runtime/lookup.h"

#include "vmm/base/error.h"

/* The last entry stays empty, so that the guest's search ends. */
static size_t usable_entries(const struct region *table)
{
	return table->size / sizeof(struct lookup_entry) - 1;
}

int lookup_flush(struct lookup *lookup)
{
	bool changed = lookup->changed;

	lookup->changed = lookup->loaded = false;
	return changed ? region_write(lookup->table, lookup->first * sizeof(*lookup->part),
				      lookup->part, sizeof(lookup->part)) :
			 0;
}

static struct lookup_entry *entry_at(struct lookup *lookup, size_t index)
{
	size_t first = align_down(index, LOOKUP_PART_ENTRIES);

	if (!lookup->loaded || lookup->first != first) {
		if (lookup_flush(lookup) ||
		    region_read(lookup->table, first * sizeof(*lookup->part), lookup->part,
				sizeof(lookup->part)))
			return NULL;
		lookup->first = first;
		lookup->loaded = true;
	}
	return &lookup->part[index - first];
}

/* The entry that has this key, else the first free one on the way. */
static struct lookup_entry *find(struct lookup *lookup, gva_t resume)
{
	size_t end = usable_entries(lookup->table), vacant = end;

	for (size_t i = (resume & lookup_mask(lookup->table)) / sizeof(*lookup->part); i < end;
	     i++) {
		struct lookup_entry *entry = entry_at(lookup, i);

		if (!entry || entry->resume == resume)
			return entry;
		if (entry->resume <= EXO_TABLE_REMOVED)
			vacant = MIN(vacant, i);
		if (!entry->resume)
			break;
	}
	if (vacant < end)
		return entry_at(lookup, vacant);
	error_set("the table of sites in the guest is full, or was overwritten");
	return NULL;
}

int lookup_enter(struct lookup *lookup, gva_t resume, gva_t ops)
{
	if (!lookup->table->address)
		return 0;

	struct lookup_entry *entry = find(lookup, resume);

	if (!entry)
		return -1;
	*entry = (struct lookup_entry){ resume, ops };
	lookup->changed = true;
	return 0;
}

void lookup_remove(struct lookup *lookup, gva_t resume, gva_t ops)
{
	struct lookup_entry *entry = lookup->table->address ? find(lookup, resume) : NULL;

	if (entry && entry->resume == resume && entry->ops == ops) {
		entry->resume = EXO_TABLE_REMOVED;
		lookup->changed = true;
	}
}

int lookup_copy(const struct region *from, const struct region *to)
{
	struct lookup old = { .table = from }, new = { .table = to };

	for (size_t i = 0; i < usable_entries(from); i++) {
		const struct lookup_entry *entry = entry_at(&old, i);

		if (!entry || (entry->resume > EXO_TABLE_REMOVED &&
			       lookup_enter(&new, entry->resume, entry->ops)))
			return -1;
	}
	return lookup_flush(&new);
}
