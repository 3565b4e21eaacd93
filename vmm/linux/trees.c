#include "vmm/linux/trees.h"

#include "arch/paging.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/types.h"

#define MAX_HEIGHT 16

/* Both trees tag what is not a user's entry with 2. Small ones among those are not nodes. */
#define TAG_MASK 3
#define TAG_INTERNAL 2
#define LAST_NON_NODE 4096

/* A pointer to a maple node has the node's enum maple_type in its low byte. */
#define MAPLE_NODE_ALIGNMENT 256
#define MAPLE_MAX_PIVOTS 31

static bool is_node(uint64_t entry)
{
	return (entry & TAG_MASK) == TAG_INTERNAL && entry > LAST_NON_NODE;
}

static bool maple_type_is(const struct kernel *kernel, uint64_t node, const char *name)
{
	struct type types;
	int64_t value;

	return type_find(kernel, "enum maple_type", &types) && enumerator_of(types, name, &value) &&
	       bits_field(node, 6, 3) == (uint64_t)value;
}

/* A pivot is the last index of its slot. Past the first, 0 stands for the node's own last. */
static bool maple_descend(const struct kernel *kernel, const char *layout, uint64_t index,
			  uint64_t *entry)
{
	gva_t node = align_down(*entry, MAPLE_NODE_ALIGNMENT);
	struct field pivot = field_find(kernel, layout, "pivot");
	struct field slot = field_find(kernel, layout, "slot");
	uint64_t pivots[MAPLE_MAX_PIVOTS];
	size_t at = 0;

	if (!pivot.size || pivot.size > sizeof(pivots) ||
	    kernel_read(kernel, node + pivot.offset, pivots, pivot.size))
		return false;
	while (at < pivot.size / sizeof(*pivots) && pivots[at] < index && (pivots[at] || !at))
		at++;
	return !kernel_read(kernel, node + slot.offset + at * sizeof(*entry), entry,
			    sizeof(*entry));
}

bool maple_lookup(const struct kernel *kernel, gva_t tree, uint64_t index, gva_t *out)
{
	*out = field_read(kernel, tree, field_find(kernel, "maple_tree", "ma_root"));
	if (!is_node(*out))
		return false;
	for (int level = 0; level < MAX_HEIGHT; level++) {
		bool leaf = maple_type_is(kernel, *out, "maple_leaf_64");
		bool has_gaps = maple_type_is(kernel, *out, "maple_arange_64");

		if (!leaf && !has_gaps && !maple_type_is(kernel, *out, "maple_range_64"))
			return false;
		if (!maple_descend(kernel, has_gaps ? "maple_arange_64" : "maple_range_64", index,
				   out))
			return false;
		if (leaf)
			return true;
	}
	return false;
}

gva_t xarray_lookup(const struct kernel *kernel, gva_t array, uint64_t index)
{
	struct field shift = field_find(kernel, "xa_node", "shift");
	struct field slots = field_find(kernel, "xa_node", "slots");
	uint64_t entry = field_read(kernel, array, field_find(kernel, "xarray", "xa_head"));
	uint64_t count = slots.size / sizeof(entry);

	for (int level = 0; count && is_node(entry) && level < MAX_HEIGHT; level++) {
		gva_t node = entry - TAG_INTERNAL, first = node + slots.offset;
		uint64_t at = (index >> field_read(kernel, node, shift) % 64) % count;

		entry = kernel_number(kernel, first + at * sizeof(entry), sizeof(entry));
		/* An entry that spans several slots lies in the first, and the others name that. */
		if ((entry & TAG_MASK) == TAG_INTERNAL && entry >> 2 < count)
			entry = kernel_number(kernel, first + (entry >> 2) * sizeof(entry),
					      sizeof(entry));
	}
	return entry & TAG_MASK ? 0 : entry;
}
