#include "vmm/linux/names.h"

#include "vmm/base/error.h"

#define POOL_MAX_BYTES (64U << 20)

uint32_t name_hash(const char *name)
{
	uint32_t hash = 0;

	for (; *name && *name != '.'; name++)
		hash = hash * 33 + (uint8_t)*name;
	return hash_word(hash);
}

const char *name_pool_intern(struct name_pool *pool, const char *name)
{
	size_t size = strlen(name) + 1;
	bool full = pool->names.bytes > POOL_MAX_BYTES;
	void *value = full ? map_find(&pool->names, name, size) : map_get(&pool->names, name, size);

	if (!value && full)
		error_set("the guest's names take more than %u MiB", POOL_MAX_BYTES >> 20);
	return value ? map_key(&pool->names, value) : NULL;
}

void name_pool_free(struct name_pool *pool)
{
	map_free(&pool->names);
}

bool name_is_identifier(const char *name)
{
	size_t length =
		strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");

	return length && !name[length] && (name[0] < '0' || name[0] > '9');
}
