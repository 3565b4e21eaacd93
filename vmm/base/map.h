/*
 * From keys of any bytes to values of one size, in the order of insertion. The guest may choose the
 * keys: it cannot choose collisions.
 */
#pragma once

#include "vmm/base/hash.h"

struct map_entry {
	const char *key; /* directly behind the value */
	uint32_t key_size;
	uint32_t hash;
	_Alignas(16) char value[];
};

/* Start with { .value_size = ... }. */
struct map {
	size_t value_size;
	VECTOR(struct map_entry *) entries;
	struct hash_index index;
	uint64_t seed;
	size_t bytes; /* that the entries take */
};

/* A value and its key stay where they are until they are removed. */
static inline void *map_find(const struct map *map, const void *key, size_t size)
{
	uint32_t hash = hash_bytes(map->seed, key, size);

	hash_index_for_each(item, &map->index, hash) {
		struct map_entry *entry = map->entries.items[item];

		if (entry->hash == hash && entry->key_size == size &&
		    (!size || !memcmp(entry->key, key, size)))
			return entry->value;
	}
	return NULL;
}

/* Finds the value or adds a zeroed one. NULL when memory runs out. */
void *map_get(struct map *map, const void *key, size_t size);

/* Removes the entries for which `drop` returns true; all of them if it is NULL. */
void map_sweep(struct map *map, bool (*drop)(void *value));

/* Leaves the map empty and usable. */
void map_free(struct map *map);

static inline void *map_value(const struct map *map, size_t index)
{
	return map->entries.items[index]->value;
}

/* The map's own copy of a value's key. */
static inline const char *map_key(const struct map *map, const void *value)
{
	return (const char *)value + map->value_size;
}
