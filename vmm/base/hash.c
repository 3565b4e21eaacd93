#include "vmm/base/hash.h"

#include <sys/random.h>

#include "vmm/base/error.h"

#define FEWEST_CHAINS 16
#define MOST_ITEMS (1UL << 31)

int hash_index_reset(struct hash_index *index, size_t room)
{
	size_t chains = FEWEST_CHAINS;

	if (room > MOST_ITEMS)
		return error_set("a hash table cannot hold %zu items", room);
	while (chains < room)
		chains *= 2;

	uint32_t *heads = allocate(chains + room, sizeof(*heads));

	if (!heads)
		return -1;
	free(index->heads);
	*index = (struct hash_index){ heads, heads + chains, chains - 1, room };
	return 0;
}

void hash_index_clear(struct hash_index *index)
{
	if (index->heads)
		memset(index->heads, 0, (index->mask + 1UL) * sizeof(*index->heads));
}

void hash_index_free(struct hash_index *index)
{
	free(index->heads);
	*index = (struct hash_index){ 0 };
}

uint64_t hash_seed(void)
{
	uint64_t seed;

	/* Early in the host's boot there may be no entropy yet, and tracing must not wait for it.
	 */
	return getrandom(&seed, sizeof(seed), GRND_NONBLOCK) < 0 ? hash_word(now_ns()) : seed;
}
