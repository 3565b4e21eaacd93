/* A random sequence of commands on a random map. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "maps.h"
#include "random.h"

static bool is_lru(const struct map *map)
{
	return map->type == BPF_MAP_TYPE_LRU_HASH || map->type == BPF_MAP_TYPE_LRU_PERCPU_HASH;
}

static bool is_hash(const struct map *map)
{
	return is_lru(map) || map->type == BPF_MAP_TYPE_HASH ||
	       map->type == BPF_MAP_TYPE_PERCPU_HASH;
}

static bool is_per_cpu(const struct map *map)
{
	return map->type == BPF_MAP_TYPE_PERCPU_ARRAY || map->type == BPF_MAP_TYPE_PERCPU_HASH ||
	       map->type == BPF_MAP_TYPE_LRU_PERCPU_HASH;
}

static void spoil(struct map *map)
{
	switch (below(4)) {
	case 0:
		map->key_size = ONE_OF(0, 4, 8);
		break;
	case 1:
		map->value_size = ONE_OF(0, 4, 12);
		break;
	case 2:
		map->entries = 0;
		break;
	default:
		map->flags = ONE_OF(BPF_F_NO_PREALLOC, BPF_F_RDONLY, BPF_F_WRONLY, BPF_F_MMAPABLE,
				    BPF_F_RDONLY | BPF_F_WRONLY, BPF_F_RDONLY_PROG, BPF_F_ZERO_SEED,
				    BPF_F_RDONLY_PROG | BPF_F_WRONLY_PROG, BPF_F_NO_COMMON_LRU,
				    BPF_F_PRESERVE_ELEMS, 1 << 30);
	}
}

static struct map draw_map(uint64_t seed)
{
	static const struct map usual[] = {
		{ BPF_MAP_TYPE_HASH },
		{ BPF_MAP_TYPE_PERCPU_HASH },
		/* These never fill: what a kernel evicts, and when, is its own affair. */
		{ BPF_MAP_TYPE_LRU_HASH, .entries = 1024 },
		{ BPF_MAP_TYPE_LRU_PERCPU_HASH, .entries = 1024 },
		{ BPF_MAP_TYPE_ARRAY, 4 },
		{ BPF_MAP_TYPE_ARRAY, 4, .flags = BPF_F_MMAPABLE },
		{ BPF_MAP_TYPE_PERCPU_ARRAY, 4 },
		{ BPF_MAP_TYPE_QUEUE },
		{ BPF_MAP_TYPE_STACK },
		{ BPF_MAP_TYPE_STACK_TRACE, 4, 16 },
		{ BPF_MAP_TYPE_PERF_EVENT_ARRAY, 4, 4 },
		{ BPF_MAP_TYPE_CGROUP_ARRAY, 4, 4 },
		{ BPF_MAP_TYPE_RINGBUF, .entries = RING_SIZE },
	};
	struct map map = usual[seed % COUNT(usual)];

	if (is_hash(&map))
		map.key_size = 1 + below(16);
	if (!map.value_size && map.type != BPF_MAP_TYPE_RINGBUF)
		map.value_size = 1 + below(24);
	if (!map.entries)
		map.entries = 1 + below(8);
	if (!below(3))
		spoil(&map);
	return map;
}

/* Of a hash map, only this is certain: after a key that it lacks comes its first. */
static void try_next_key(const struct map *map, const uint8_t *key)
{
	uint8_t next[16] = { 0 }, first[16] = { 0 };
	struct value value;

	if (is_hash(map) && !command(BPF_MAP_LOOKUP_ELEM, map, key, &value, 0))
		return;

	int result = command(BPF_MAP_GET_NEXT_KEY, map, key, next, 0);

	command(BPF_MAP_GET_NEXT_KEY, map, NULL, first, 0);
	printf(" next%d=%d", result, is_hash(map) ? !memcmp(next, first, sizeof(next)) : next[0]);
}

static void try_update(const struct map *map, const uint8_t *key)
{
	struct value value = { 0 };
	size_t stride = (map->value_size + 7) & ~7;

	/* Only some kernels keep the padding between two CPUs' values. */
	for (size_t i = 0; i < cpus * stride; i++)
		value.bytes[i] = i % stride < map->value_size ? draw() : 0;
	/* Where the value is a descriptor, it is none that is open. */
	if (map->value_size == sizeof(int))
		value.bytes[3] |= 0x40;

	uint64_t flags = ONE_OF(BPF_ANY, BPF_ANY, BPF_ANY, BPF_NOEXIST, BPF_EXIST, BPF_EXIST, 3);

	/* Some kernels let both conditions at once pass for these. */
	if (flags == 3 && is_per_cpu(map))
		flags = BPF_ANY;
	printf(" update%d", command(BPF_MAP_UPDATE_ELEM, map, key, &value, flags));
}

static void try_read(const struct map *map, const uint8_t *key, bool takes)
{
	struct value value = { 0 };
	int result = command(takes ? BPF_MAP_LOOKUP_AND_DELETE_ELEM : BPF_MAP_LOOKUP_ELEM, map, key,
			     &value, 0);

	printf(" %s%d=%04x", takes ? "take" : "lookup", result, (uint16_t)digest_value(0, &value));
}

static void try_command(const struct map *map)
{
	uint8_t key[16] = { 0 };
	unsigned int choice = below(100);
	size_t at = is_hash(map) && below(2) ? map->key_size - 1 : 0;

	key[at] = below(is_hash(map) ? 5 : 10);
	/* --bpf refuses to fill a cgroup array. */
	if (choice < 40 && map->type != BPF_MAP_TYPE_CGROUP_ARRAY)
		try_update(map, key);
	else if (choice < 70)
		/* Only newer kernels let a stack trace be taken. */
		try_read(map, key, choice < 50 && map->type != BPF_MAP_TYPE_STACK_TRACE);
	else if (choice < 82)
		printf(" delete%d", command(BPF_MAP_DELETE_ELEM, map, key, NULL, 0));
	else if (choice < 94)
		try_next_key(map, key);
	else if (choice < 99)
		printf(" walk=%04x", (uint16_t)digest_keys(map));
	else
		/* Kernels differ in the errno for a frozen one. */
		printf(" freeze=%d", !command(BPF_MAP_FREEZE, map, NULL, NULL, 0));
}

void try_map(uint64_t seed)
{
	struct map map = draw_map(seed);

	printf(" type=%u,%u,%u,%u,%#x", map.type, map.key_size, map.value_size, map.entries,
	       map.flags);
	if (create(&map) < 0) {
		printf(" create%d", map.descriptor);
		return;
	}
	for (int i = 0; i < 50; i++)
		try_command(&map);
	if (map.flags == BPF_F_MMAPABLE) {
		void *values = map_pages(&map, 256, 0);

		printf(" mapped=%04x", (uint16_t)digest(0, values, 256));
		munmap(values, 256);
	}
	printf(" end=%04x", (uint16_t)digest_map(&map));
	close(map.descriptor);
}
