/* Maps that lead to outlets: ring buffers and perf event arrays. A cgroup array is an empty one. */
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/bpf/map_kind.h"
#include "vmm/bpf/outlet_writer.h"

struct outlet_map {
	struct bpfmap map;
	struct outlet **outlets;
	uint32_t used; /* none from here on has ever been set */
};

static struct outlet_map *outlet_map_of(const struct bpfmap *map)
{
	return container_of(map, struct outlet_map, map);
}

static int make_places(struct bpfmap *map, size_t count)
{
	outlet_map_of(map)->outlets = allocate(count, sizeof(struct outlet *));
	return outlet_map_of(map)->outlets ? 0 : -ENOMEM;
}

static int open_descriptors(struct bpfmap *map)
{
	const struct bpfmap_shape *shape = &map->shape;

	if (shape->key_size != sizeof(uint32_t) || shape->value_size != sizeof(int))
		return map_refuse_shape(map);
	return map_check_size(map, shape->max_entries, 0) ?: make_places(map, shape->max_entries);
}

static int open_ring(struct bpfmap *map)
{
	const struct bpfmap_shape *shape = &map->shape;
	int result;

	if (shape->key_size || shape->value_size || !powerof2(shape->max_entries) ||
	    shape->max_entries % getpagesize())
		return map_refuse_shape(map);
	if ((result = make_places(map, 1)))
		return result;
	outlet_map_of(map)->used = 1;
	return outlet_create_ring(shape->max_entries, outlet_map_of(map)->outlets);
}

static void close_outlets(struct bpfmap *map)
{
	struct outlet_map *own = outlet_map_of(map);

	for (uint32_t i = 0; i < own->used; i++)
		outlet_release(own->outlets[i]);
	free(own->outlets);
}

struct outlet *map_outlet_at(const struct bpfmap *map, uint32_t index)
{
	return outlet_map_of(map)->outlets[index];
}

struct outlet *bpfmap_outlet(const struct bpfmap *map)
{
	return map->kind == &map_kind_ring ? map_outlet_at(map, 0) : NULL;
}

int bpfmap_set_outlet(struct bpfmap *map, uint32_t index, struct outlet *outlet)
{
	if (map->shape.type != BPF_MAP_TYPE_PERF_EVENT_ARRAY)
		return -EINVAL;
	if (!map_tool_may_write(map))
		return -EPERM;
	if (index >= map->shape.max_entries)
		return -E2BIG;

	struct outlet_map *own = outlet_map_of(map);
	struct outlet *old = own->outlets[index];

	own->outlets[index] = outlet_hold(outlet);
	own->used = MAX(own->used, index + 1);
	outlet_release(old);
	return 0;
}

static int remove_outlet(struct bpfmap *map, const void *key)
{
	uint32_t index = map_index(key);

	if (index >= map->shape.max_entries)
		return -E2BIG;
	if (!map_outlet_at(map, index))
		return -ENOENT;
	outlet_release(map_outlet_at(map, index));
	outlet_map_of(map)->outlets[index] = NULL;
	return 0;
}

/* What it could hold comes through bpfmap_set_outlet(). */
static int refuse_descriptor(struct bpfmap *map, const void *key, const void *value, uint64_t flags)
{
	if (flags != BPF_ANY)
		return -EINVAL;
	return map_index(key) < map->shape.max_entries ? -EBADF : -E2BIG;
}

const struct map_kind map_kind_descriptors = {
	.size = sizeof(struct outlet_map),
	.open = open_descriptors,
	.close = close_outlets,
	.remove = remove_outlet,
	.next_key = map_next_index,
	.write = refuse_descriptor,
};

const struct map_kind map_kind_ring = {
	.size = sizeof(struct outlet_map),
	.open = open_ring,
	.close = close_outlets,
};
