#include "vmm/bpf/maps.h"

#include "vmm/base/error.h"
#include "vmm/bpf/map_kind.h"
#include "vmm/bpf/outlet.h"

#define HASH_FLAGS (MAP_PROGRAM_ACCESS | MAP_TOOL_ACCESS | BPF_F_ZERO_SEED | BPF_F_NO_PREALLOC)
#define PLAIN_FLAGS (MAP_PROGRAM_ACCESS | MAP_TOOL_ACCESS)

static const struct map_type {
	const struct map_kind *kind;
	uint32_t flags;
} types[] = {
	[BPF_MAP_TYPE_HASH] = { &map_kind_hash, HASH_FLAGS },
	[BPF_MAP_TYPE_PERCPU_HASH] = { &map_kind_hash, HASH_FLAGS },
	[BPF_MAP_TYPE_LRU_HASH] = { &map_kind_hash, HASH_FLAGS | BPF_F_NO_COMMON_LRU },
	[BPF_MAP_TYPE_LRU_PERCPU_HASH] = { &map_kind_hash, HASH_FLAGS | BPF_F_NO_COMMON_LRU },
	[BPF_MAP_TYPE_ARRAY] = { &map_kind_array, PLAIN_FLAGS | BPF_F_MMAPABLE | BPF_F_INNER_MAP },
	[BPF_MAP_TYPE_PERCPU_ARRAY] = { &map_kind_array, PLAIN_FLAGS },
	[BPF_MAP_TYPE_QUEUE] = { &map_kind_queue, PLAIN_FLAGS },
	[BPF_MAP_TYPE_STACK] = { &map_kind_queue, PLAIN_FLAGS },
	[BPF_MAP_TYPE_STACK_TRACE] = { &map_kind_stack_traces,
				       MAP_TOOL_ACCESS | BPF_F_STACK_BUILD_ID },
	[BPF_MAP_TYPE_PERF_EVENT_ARRAY] = { &map_kind_descriptors,
					    MAP_TOOL_ACCESS | BPF_F_PRESERVE_ELEMS },
	[BPF_MAP_TYPE_CGROUP_ARRAY] = { &map_kind_descriptors, MAP_TOOL_ACCESS },
	[BPF_MAP_TYPE_RINGBUF] = { &map_kind_ring, 0 },
};

static bool flags_suit(uint32_t flags, const struct map_type *type)
{
	return !(flags & ~(type->flags | BPF_F_NUMA_NODE)) &&
	       (flags & MAP_TOOL_ACCESS) != MAP_TOOL_ACCESS &&
	       (flags & MAP_PROGRAM_ACCESS) != MAP_PROGRAM_ACCESS;
}

int bpfmap_create(const struct bpfmap_shape *shape, struct bpfmap **out)
{
	if (shape->type >= ARRAY_SIZE(types) || !types[shape->type].kind) {
		error_of(ERROR_UNSUPPORTED, "cannot make the %s: that type is not supported",
			 map_title(shape));
		return -EINVAL;
	}

	const struct map_type *type = &types[shape->type];
	struct bpfmap *map = allocate(1, type->kind->size);

	if (!map)
		return -ENOMEM;
	*map = (struct bpfmap){ .shape = *shape,
				.kind = type->kind,
				.references = 1,
				.stride = align_up(shape->value_size, sizeof(uint64_t)),
				.copies = map_is_per_cpu(shape) ? shape->cpus : 1 };

	bool is_sound = shape->max_entries && map->copies && flags_suit(shape->flags, type);
	int result = is_sound ? map->kind->open(map) : map_refuse_shape(map);

	if (result)
		bpfmap_release(map);
	else
		*out = map;
	return result;
}

struct bpfmap *bpfmap_hold(struct bpfmap *map)
{
	map->references++;
	return map;
}

void bpfmap_release(struct bpfmap *map)
{
	if (!map || --map->references)
		return;
	if (map->kind->close)
		map->kind->close(map);
	if (!map->shared.exists)
		free(map->values);
	shared_memory_free(&map->shared);
	free(map);
}

const struct bpfmap_shape *bpfmap_shape(const struct bpfmap *map)
{
	return &map->shape;
}

size_t bpfmap_user_value_size(const struct bpfmap *map)
{
	return map_is_per_cpu(&map->shape) ? map->copies * map->stride : map->shape.value_size;
}

int bpfmap_memory(const struct bpfmap *map)
{
	if (bpfmap_outlet(map))
		return outlet_memory(bpfmap_outlet(map));
	return map->shared.exists ? map->shared.descriptor : -1;
}

static bool tool_may_read(const struct bpfmap *map)
{
	return !(map->shape.flags & BPF_F_WRONLY);
}

static bool lacks_key(const struct bpfmap *map, const void *key)
{
	return map->shape.key_size && !key;
}

/* All accesses are serial, so BPF_F_LOCK asks for nothing more. */
int bpfmap_lookup(struct bpfmap *map, const void *key, void *value, uint64_t flags)
{
	if (flags & ~(uint64_t)BPF_F_LOCK)
		return -EINVAL;
	if (!tool_may_read(map))
		return -EPERM;
	if (lacks_key(map, key))
		return -EFAULT;
	if (!map->kind->find)
		return map->kind->read ? map->kind->read(map, key, value) : -ENOTSUPP;

	int64_t element = map->kind->find(map, key, false);

	if (element < 0)
		return element;
	memcpy(value, map_element(map, element), bpfmap_user_value_size(map));
	return 0;
}

int bpfmap_update(struct bpfmap *map, const void *key, const void *value, uint64_t flags)
{
	if (!map_tool_may_write(map))
		return -EPERM;
	if (lacks_key(map, key))
		return -EFAULT;
	if (!map->kind->place)
		return map->kind->write ? map->kind->write(map, key, value, flags) : -ENOTSUPP;

	bool is_new;
	int64_t element = map->kind->place(map, key, flags, &is_new);

	if (element < 0)
		return element;
	memcpy(map_element(map, element), value, bpfmap_user_value_size(map));
	return 0;
}

int bpfmap_delete(struct bpfmap *map, const void *key)
{
	if (!map_tool_may_write(map))
		return -EPERM;
	if (lacks_key(map, key))
		return -EFAULT;
	return map->kind->remove ? map->kind->remove(map, key) : -ENOTSUPP;
}

int bpfmap_take(struct bpfmap *map, const void *key, void *value)
{
	if (!tool_may_read(map) || !map_tool_may_write(map))
		return -EPERM;
	if (map->kind->pop)
		return map->kind->pop(map, value);
	if (map->kind != &map_kind_hash && map->kind != &map_kind_stack_traces)
		return -ENOTSUPP;
	return bpfmap_lookup(map, key, value, 0) ?: bpfmap_delete(map, key);
}

int bpfmap_next_key(struct bpfmap *map, const void *key, void *next)
{
	if (!tool_may_read(map))
		return -EPERM;
	return map->kind->next_key ? map->kind->next_key(map, key, next) : -ENOTSUPP;
}

int bpfmap_freeze(struct bpfmap *map)
{
	if (!map_tool_may_write(map))
		return -EPERM;

	int result = map->shared.exists ? shared_memory_freeze(&map->shared) : 0;

	map->frozen = !result;
	return result;
}
