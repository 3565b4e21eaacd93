/* Hash maps: plain, per-CPU and LRU. */
#include "vmm/base/error.h"
#include "vmm/base/hash.h"
#include "vmm/bpf/map_kind.h"

struct entry {
	uint32_t hash; /* while it is free: the next free one */
	uint32_t element;
	bool is_live;
	bool was_used; /* since the hand last passed */
};

struct hash_map {
	struct bpfmap map;
	struct hash_index index;
	uint64_t seed;
	struct entry *entries;
	uint8_t *keys;
	uint32_t touched; /* entries from here on have never been used */
	uint32_t first_free;
	uint32_t spare_element;
	uint32_t first_chain; /* all before it are empty */
	uint32_t hand; /* where the search for an entry to evict goes on */
};

static struct hash_map *hash_map_of(struct bpfmap *map)
{
	return container_of(map, struct hash_map, map);
}

static bool evicts(const struct bpfmap *map)
{
	return map->shape.type == BPF_MAP_TYPE_LRU_HASH ||
	       map->shape.type == BPF_MAP_TYPE_LRU_PERCPU_HASH;
}

static int open_hash(struct bpfmap *map)
{
	struct hash_map *table = hash_map_of(map);
	const struct bpfmap_shape *shape = &map->shape;
	uint64_t overhead = shape->key_size + sizeof(struct entry) + 3 * sizeof(uint32_t);

	if (!shape->key_size || !shape->value_size)
		return map_refuse_shape(map);
	if (evicts(map) && shape->flags & BPF_F_NO_PREALLOC) {
		map_refuse_shape(map);
		return -ENOTSUPP;
	}

	int result = map_make_values(map, shape->max_entries + 1ULL, overhead);

	if (result)
		return result;
	table->seed = hash_seed();
	table->first_free = HASH_NONE;
	table->spare_element = shape->max_entries;
	table->entries = allocate(shape->max_entries, sizeof(*table->entries));
	table->keys = allocate(shape->max_entries, shape->key_size);
	if (!table->entries || !table->keys || hash_index_reset(&table->index, shape->max_entries))
		return -ENOMEM;
	return 0;
}

static void close_hash(struct bpfmap *map)
{
	struct hash_map *table = hash_map_of(map);

	hash_index_free(&table->index);
	free(table->entries);
	free(table->keys);
}

static uint8_t *key_of(const struct hash_map *table, uint32_t item)
{
	return table->keys + (size_t)item * table->map.shape.key_size;
}

static uint32_t hash_of(const struct hash_map *table, const void *key)
{
	return hash_bytes(table->seed, key, table->map.shape.key_size);
}

static uint32_t search(const struct hash_map *table, const void *key, uint32_t hash)
{
	hash_index_for_each(item, &table->index, hash) {
		if (table->entries[item].hash == hash &&
		    !memcmp(key_of(table, item), key, table->map.shape.key_size))
			return item;
	}
	return HASH_NONE;
}

static int64_t find(struct bpfmap *map, const void *key, bool is_use)
{
	struct hash_map *table = hash_map_of(map);
	uint32_t item = search(table, key, hash_of(table, key));

	if (item == HASH_NONE)
		return -ENOENT;
	table->entries[item].was_used |= is_use;
	return table->entries[item].element;
}

static void drop(struct hash_map *table, uint32_t item)
{
	struct entry *entry = &table->entries[item];

	hash_index_remove(&table->index, entry->hash, item);
	entry->is_live = false;
	entry->hash = table->first_free;
	table->first_free = item;
	table->map.count--;
}

/* From a full map. An entry that has been used gets a second chance. */
static void evict(struct hash_map *table)
{
	for (;;) {
		uint32_t item = table->hand;

		table->hand = (item + 1) % table->map.shape.max_entries;
		if (!table->entries[item].was_used) {
			drop(table, item);
			return;
		}
		table->entries[item].was_used = false;
	}
}

static uint32_t take_free_entry(struct hash_map *table)
{
	uint32_t item = table->first_free;

	if (item != HASH_NONE) {
		table->first_free = table->entries[item].hash;
		return item;
	}
	item = table->touched++;
	table->entries[item].element = item;
	return item;
}

static int64_t insert(struct hash_map *table, const void *key, uint32_t hash)
{
	if (table->map.count == table->map.shape.max_entries) {
		if (!evicts(&table->map))
			return -E2BIG;
		evict(table);
	}

	uint32_t item = take_free_entry(table);
	struct entry *entry = &table->entries[item];

	*entry = (struct entry){ .hash = hash, .element = entry->element, .is_live = true };
	memmove(key_of(table, item), key, table->map.shape.key_size);
	hash_index_add(&table->index, hash, item);
	table->first_chain = MIN(table->first_chain, hash & table->index.mask);
	table->map.count++;
	return entry->element;
}

/* As in the kernel, a pointer from before an update still shows the old value. */
static void renew_element(struct hash_map *table, struct entry *entry)
{
	uint32_t old = entry->element;

	entry->element = table->spare_element;
	table->spare_element = old;
}

static int64_t place(struct bpfmap *map, const void *key, uint64_t flags, bool *is_new)
{
	struct hash_map *table = hash_map_of(map);
	uint64_t condition = flags & ~(uint64_t)BPF_F_LOCK;
	uint32_t hash = hash_of(table, key), item = search(table, key, hash);

	*is_new = item == HASH_NONE;
	if (condition > BPF_EXIST)
		return -EINVAL;
	if (*is_new)
		return condition == BPF_EXIST ? -ENOENT : insert(table, key, hash);
	if (condition == BPF_NOEXIST)
		return -EEXIST;

	struct entry *entry = &table->entries[item];

	entry->was_used = true;
	if (!map_is_per_cpu(&map->shape) && !(flags & BPF_F_LOCK))
		renew_element(table, entry);
	return entry->element;
}

static int remove_key(struct bpfmap *map, const void *key)
{
	struct hash_map *table = hash_map_of(map);
	uint32_t item = search(table, key, hash_of(table, key));

	if (item == HASH_NONE)
		return -ENOENT;
	drop(table, item);
	return 0;
}

static uint32_t first_from_chain(const struct hash_map *table, uint32_t chain)
{
	while (chain <= table->index.mask && !table->index.heads[chain])
		chain++;
	return chain <= table->index.mask ? hash_index_first(&table->index, chain) : HASH_NONE;
}

static uint32_t first_item(struct hash_map *table)
{
	if (!table->map.count)
		return HASH_NONE;

	uint32_t item = first_from_chain(table, table->first_chain);

	table->first_chain = table->entries[item].hash & table->index.mask;
	return item;
}

static uint32_t item_after(const struct hash_map *table, uint32_t item)
{
	if (table->index.links[item] != HASH_NONE)
		return table->index.links[item];
	return first_from_chain(table, (table->entries[item].hash & table->index.mask) + 1);
}

/* By chains, so that a key which goes and comes back during a walk keeps its place in it. */
static int next_key(struct bpfmap *map, const void *key, void *next)
{
	struct hash_map *table = hash_map_of(map);
	uint32_t item = key ? search(table, key, hash_of(table, key)) : HASH_NONE;

	item = item == HASH_NONE ? first_item(table) : item_after(table, item);
	if (item == HASH_NONE)
		return -ENOENT;
	memcpy(next, key_of(table, item), map->shape.key_size);
	return 0;
}

static int64_t at(struct bpfmap *map, const uint32_t *position, const void **key)
{
	struct hash_map *table = hash_map_of(map);

	if (*position >= table->touched)
		return -ERANGE;
	if (!table->entries[*position].is_live)
		return -ENOENT;
	*key = key_of(table, *position);
	return table->entries[*position].element;
}

const struct map_kind map_kind_hash = {
	.size = sizeof(struct hash_map),
	.open = open_hash,
	.close = close_hash,
	.remove = remove_key,
	.next_key = next_key,
	.find = find,
	.place = place,
	.at = at,
};
