#include "vmm/bpf/map_kind.h"

#include <bpf/libbpf.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/numbers.h"

const char *map_title(const struct bpfmap_shape *shape)
{
	static __thread char title[96];
	const char *type = libbpf_bpf_map_type_str(shape->type);
	int length = sizeof(shape->name);

	if (type)
		snprintf(title, sizeof(title), "%s map '%.*s'", type, length, shape->name);
	else
		snprintf(title, sizeof(title), "map '%.*s' of type %u", length, shape->name,
			 shape->type);
	return title;
}

int map_refuse_shape(const struct bpfmap *map)
{
	const struct bpfmap_shape *shape = &map->shape;

	error_of(ERROR_USAGE,
		 "the %s cannot have %u entries, %u-byte keys, %u-byte values and the flags %#x",
		 map_title(shape), shape->max_entries, shape->key_size, shape->value_size,
		 shape->flags);
	return -EINVAL;
}

int map_check_size(const struct bpfmap *map, uint64_t elements, uint64_t overhead)
{
	unsigned __int128 each = (unsigned __int128)map->copies * map->stride + overhead;

	if (each * elements <= BPFMAP_MOST_BYTES)
		return 0;
	error_of(ERROR_UNSUPPORTED, "the %s would take over %llu MiB; give it fewer entries",
		 map_title(&map->shape), BPFMAP_MOST_BYTES / MIB);
	return -E2BIG;
}

static int share_values(struct bpfmap *map)
{
	size_t size = align_up(map->value_count * map->stride, getpagesize());
	int result = shared_memory_create(&map->shared, "bpf-map", size);

	result = result ?: shared_memory_map(&map->shared, size);
	map->values = map->shared.bytes;
	return result;
}

int map_make_values(struct bpfmap *map, uint64_t elements, uint64_t overhead)
{
	int result = map_check_size(map, elements, overhead);

	if (result)
		return result;
	map->value_count = elements * map->copies;
	if (map->shape.flags & BPF_F_MMAPABLE)
		return share_values(map);
	map->values = allocate(map->value_count, map->stride);
	return map->values ? 0 : -ENOMEM;
}

int map_next_index(struct bpfmap *map, const void *key, void *next)
{
	uint32_t index = key && map_index(key) < map->shape.max_entries ? map_index(key) + 1 : 0;

	if (index == map->shape.max_entries)
		return -ENOENT;
	memcpy(next, &index, sizeof(index));
	return 0;
}
