#include "vmm/base/map.h"

#include "vmm/base/error.h"

#define FIRST_ROOM 16

/* An entry's pointer, its chain and its link. */
#define INDEX_BYTES (sizeof(void *) + 2 * sizeof(uint32_t))

static void index_all(struct map *map)
{
	for (size_t i = 0; i < map->entries.count; i++)
		hash_index_add(&map->index, map->entries.items[i]->hash, i);
}

static size_t entry_size(const struct map *map, size_t key_size)
{
	return sizeof(struct map_entry) + map->value_size + key_size;
}

static int make_room(struct map *map)
{
	if (map->entries.count < map->index.room)
		return 0;

	size_t room = MAX(2 * map->entries.count, FIRST_ROOM);

	if (!map->entries.count)
		map->seed = hash_seed();
	if (array_reserve_bytes(&map->entries.items, &map->entries.capacity, room,
				sizeof(void *)) ||
	    hash_index_reset(&map->index, room))
		return -1;
	index_all(map);
	return 0;
}

void *map_get(struct map *map, const void *key, size_t size)
{
	void *value = map_find(map, key, size);

	if (value || make_room(map))
		return value;
	if (size > UINT32_MAX) {
		error_set("a key of %zu bytes is too long", size);
		return NULL;
	}

	struct map_entry *entry = allocate(1, entry_size(map, size));

	if (!entry)
		return NULL;
	if (size)
		memcpy(entry->value + map->value_size, key, size);
	entry->key = map_key(map, entry->value);
	entry->key_size = size;
	entry->hash = hash_bytes(map->seed, key, size);
	hash_index_add(&map->index, entry->hash, map->entries.count);
	map->entries.items[map->entries.count++] = entry;
	map->bytes += entry_size(map, size) + INDEX_BYTES;
	return entry->value;
}

void map_sweep(struct map *map, bool (*drop)(void *value))
{
	size_t kept = 0;

	for (size_t i = 0; i < map->entries.count; i++) {
		struct map_entry *entry = map->entries.items[i];

		if (drop && !drop(entry->value)) {
			map->entries.items[kept++] = entry;
		} else {
			map->bytes -= entry_size(map, entry->key_size) + INDEX_BYTES;
			free(entry);
		}
	}
	map->entries.count = kept;
	hash_index_clear(&map->index);
	index_all(map);
}

void map_free(struct map *map)
{
	for (size_t i = 0; i < map->entries.count; i++)
		free(map->entries.items[i]);
	free((void *)map->entries.items);
	hash_index_free(&map->index);
	*map = (struct map){ .value_size = map->value_size };
}
