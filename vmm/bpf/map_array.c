/* Arrays, plain and per-CPU. */
#include "vmm/bpf/map_kind.h"

static int open_array(struct bpfmap *map)
{
	if (map->shape.key_size != sizeof(uint32_t) || !map->shape.value_size)
		return map_refuse_shape(map);
	return map_make_values(map, map->shape.max_entries, 0);
}

static int64_t find(struct bpfmap *map, const void *key, bool is_use)
{
	int64_t index = map_index(key);

	return index < map->shape.max_entries ? index : -ENOENT;
}

static int64_t place(struct bpfmap *map, const void *key, uint64_t flags, bool *is_new)
{
	uint64_t condition = flags & ~(uint64_t)BPF_F_LOCK;
	int64_t index = find(map, key, true);

	*is_new = false;
	if (condition > BPF_EXIST)
		return -EINVAL;
	if (index < 0)
		return -E2BIG;
	return condition == BPF_NOEXIST ? -EEXIST : index;
}

static int refuse_removal(struct bpfmap *map, const void *key)
{
	return -EINVAL;
}

static int64_t at(struct bpfmap *map, const uint32_t *position, const void **key)
{
	*key = position;
	return *position < map->shape.max_entries ? (int64_t)*position : -ERANGE;
}

const struct map_kind map_kind_array = {
	.size = sizeof(struct bpfmap),
	.open = open_array,
	.remove = refuse_removal,
	.next_key = map_next_index,
	.find = find,
	.place = place,
	.at = at,
};
