/*
 * Stack trace maps. As in the kernel, a stack's id comes from its hash, so an id that the tool has
 * deleted is unlikely to go to another stack soon. But one whose id is taken gets the next free
 * one.
 */
#include "vmm/base/error.h"
#include "vmm/base/hash.h"
#include "vmm/bpf/map_kind.h"

struct stack_map {
	struct bpfmap map;
	struct hash_index index;
	uint64_t seed;
	uint8_t *is_taken; /* by id */
	uint32_t *depths;
};

static struct stack_map *stack_map_of(struct bpfmap *map)
{
	return container_of(map, struct stack_map, map);
}

static int open_stacks(struct bpfmap *map)
{
	struct stack_map *stacks = stack_map_of(map);
	const struct bpfmap_shape *shape = &map->shape;

	if (shape->flags & BPF_F_STACK_BUILD_ID) {
		error_of(
			ERROR_UNSUPPORTED,
			"cannot make the %s: build ids are for user stacks, which are not supported",
			map_title(shape));
		return -EINVAL;
	}
	if (shape->key_size != sizeof(uint32_t) || !shape->value_size ||
	    shape->value_size % sizeof(uint64_t))
		return map_refuse_shape(map);

	int result = map_make_values(map, shape->max_entries, 1 + 4 * sizeof(uint32_t));

	if (result)
		return result;
	stacks->seed = hash_seed();
	stacks->is_taken = allocate(shape->max_entries, sizeof(*stacks->is_taken));
	stacks->depths = allocate(shape->max_entries, sizeof(*stacks->depths));
	if (!stacks->is_taken || !stacks->depths ||
	    hash_index_reset(&stacks->index, shape->max_entries))
		return -ENOMEM;
	return 0;
}

static void close_stacks(struct bpfmap *map)
{
	struct stack_map *stacks = stack_map_of(map);

	hash_index_free(&stacks->index);
	free(stacks->is_taken);
	free(stacks->depths);
}

static bool has(const struct stack_map *stacks, uint32_t id)
{
	return id < stacks->map.shape.max_entries && stacks->is_taken[id];
}

static size_t size_of(const struct stack_map *stacks, uint32_t id)
{
	return stacks->depths[id] * sizeof(uint64_t);
}

/* The first id from `start` on that is taken, or that is free; else HASH_NONE. */
static uint32_t first_id(const struct stack_map *stacks, uint32_t start, bool is_taken)
{
	const uint8_t *found =
		memchr(stacks->is_taken + start, is_taken, stacks->map.shape.max_entries - start);

	return found ? found - stacks->is_taken : HASH_NONE;
}

static int64_t insert(struct stack_map *stacks, const uint64_t *addresses, size_t count,
		      uint32_t hash)
{
	struct bpfmap *map = &stacks->map;

	if (map->count == map->shape.max_entries)
		return -ENOMEM;

	uint32_t id = first_id(stacks, hash % map->shape.max_entries, false);

	if (id == HASH_NONE)
		id = first_id(stacks, 0, false);
	stacks->is_taken[id] = true;
	stacks->depths[id] = count;
	memcpy(map_element(map, id), addresses, size_of(stacks, id));
	hash_index_add(&stacks->index, hash, id);
	map->count++;
	return id;
}

/* The flags that trade truth for speed or room, FAST_STACK_CMP and REUSE_STACKID, do nothing. */
int64_t bpfmap_add_stack(struct bpfmap *map, const uint64_t *addresses, size_t count,
			 uint64_t flags)
{
	uint64_t known = BPF_F_SKIP_FIELD_MASK | BPF_F_USER_STACK | BPF_F_FAST_STACK_CMP |
			 BPF_F_REUSE_STACKID;

	if (map->kind != &map_kind_stack_traces || flags & ~known)
		return -EINVAL;
	if (!count)
		return -EFAULT;
	count = MIN(count, map->shape.value_size / sizeof(*addresses));

	struct stack_map *stacks = stack_map_of(map);
	uint32_t hash = hash_bytes(stacks->seed, addresses, count * sizeof(*addresses));

	hash_index_for_each(id, &stacks->index, hash) {
		if (stacks->depths[id] == count &&
		    !memcmp(map_element(map, id), addresses, size_of(stacks, id)))
			return id;
	}
	return insert(stacks, addresses, count, hash);
}

static int read_stack(struct bpfmap *map, const void *key, void *value)
{
	struct stack_map *stacks = stack_map_of(map);
	uint32_t id = map_index(key);

	if (!has(stacks, id))
		return -ENOENT;
	memset(value, 0, map->shape.value_size);
	memcpy(value, map_element(map, id), size_of(stacks, id));
	return 0;
}

static int refuse_write(struct bpfmap *map, const void *key, const void *value, uint64_t flags)
{
	return -EINVAL;
}

static int remove_stack(struct bpfmap *map, const void *key)
{
	struct stack_map *stacks = stack_map_of(map);
	uint32_t id = map_index(key);

	/* The kernel's ids go up to a power of two. */
	if (!has(stacks, id))
		return id && 1ULL << (31 - __builtin_clz(id)) >= map->shape.max_entries ? -E2BIG :
											  -ENOENT;
	hash_index_remove(&stacks->index,
			  hash_bytes(stacks->seed, map_element(map, id), size_of(stacks, id)), id);
	stacks->is_taken[id] = false;
	map->count--;
	return 0;
}

static int next_id(struct bpfmap *map, const void *key, void *next)
{
	struct stack_map *stacks = stack_map_of(map);
	uint32_t start = key && has(stacks, map_index(key)) ? map_index(key) + 1 : 0;
	uint32_t id = first_id(stacks, start, true);

	if (id == HASH_NONE)
		return -ENOENT;
	memcpy(next, &id, sizeof(id));
	return 0;
}

const struct map_kind map_kind_stack_traces = {
	.size = sizeof(struct stack_map),
	.open = open_stacks,
	.close = close_stacks,
	.remove = remove_stack,
	.next_key = next_id,
	.read = read_stack,
	.write = refuse_write,
};
