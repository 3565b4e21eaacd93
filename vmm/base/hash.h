/*
 * The one hash table: an index over items that its owner keeps in an array, and compares. It costs
 * about 10 bytes for each item. map.h adds the keeping of keys and values.
 */
#pragma once

#include <string.h>

#include "vmm/base/util.h"

#define HASH_NONE UINT32_MAX
#define HASH_MULTIPLIER 0x9e3779b97f4a7c15 /* 2^64 divided by the golden ratio */

/* Chains of item numbers. A zeroed index is empty, and has no room. */
struct hash_index {
	uint32_t *heads; /* a chain's first item plus 1, so that fresh pages are empty chains */
	uint32_t *links; /* each item's successor */
	uint32_t mask;
	uint32_t room;
};

/* Empties the index, and makes room for the items below `room`. A failure leaves it as it was. */
int hash_index_reset(struct hash_index *index, size_t room);

/* Empties the index, and keeps its room. */
void hash_index_clear(struct hash_index *index);
void hash_index_free(struct hash_index *index);

static inline uint32_t hash_index_first(const struct hash_index *index, uint32_t hash)
{
	return index->heads ? index->heads[hash & index->mask] - 1 : HASH_NONE;
}

/* The item must be within the room, and not in the index yet. */
static inline void hash_index_add(struct hash_index *index, uint32_t hash, uint32_t item)
{
	index->links[item] = hash_index_first(index, hash);
	index->heads[hash & index->mask] = item + 1;
}

/* The item must have been added with this hash. */
static inline void hash_index_remove(struct hash_index *index, uint32_t hash, uint32_t item)
{
	uint32_t before = hash_index_first(index, hash);

	if (before == item) {
		index->heads[hash & index->mask] = index->links[item] + 1;
		return;
	}
	while (index->links[before] != item)
		before = index->links[before];
	index->links[before] = index->links[item];
}

/* The items that were added with this hash, the latest first, among a few others. */
#define hash_index_for_each(item, index, hash)                                   \
	for (uint32_t item = hash_index_first(index, hash); (item) != HASH_NONE; \
	     (item) = (index)->links[item])

/* A hash of 1 to 32 bits, by one multiplication. */
static inline uint32_t hash_to_bits(uint64_t word, unsigned int bits)
{
	return word * HASH_MULTIPLIER >> (64 - bits);
}

/* Every bit of the result is good. */
static inline uint64_t hash_word(uint64_t word)
{
	unsigned __int128 product = (unsigned __int128)word * HASH_MULTIPLIER;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Whoever does not know the seed cannot choose keys that collide. */
uint64_t hash_seed(void);

static inline uint64_t hash_bytes(uint64_t seed, const void *key, size_t size)
{
	const uint8_t *bytes = key;
	uint64_t hash = seed + size, word;

	for (; size >= sizeof(word); size -= sizeof(word), bytes += sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		hash = hash_word(hash ^ word);
	}
	if (!size)
		return hash;
	for (word = 0; size--;)
		word = word << 8 | bytes[size];
	return hash_word(hash ^ word);
}
