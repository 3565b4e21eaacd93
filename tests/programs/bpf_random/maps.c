#include <err.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "maps.h"
#include "random.h"

int bpf(int command, union bpf_attr *request)
{
	int result = (int)syscall(SYS_bpf, command, request, sizeof(*request));

	return result < 0 ? -errno : result;
}

/* All of it must be zero, which an initializer promises only of one member. */
union bpf_attr *fresh_request(void)
{
	static union bpf_attr request;

	return memset(&request, 0, sizeof(request));
}

int create(struct map *map)
{
	union bpf_attr *request = fresh_request();

	request->map_type = map->type;
	request->key_size = map->key_size;
	request->value_size = map->value_size;
	request->max_entries = map->entries;
	request->map_flags = map->flags;
	return map->descriptor = bpf(BPF_MAP_CREATE, request);
}

int command(int number, const struct map *map, const void *key, void *value, uint64_t flags)
{
	union bpf_attr *request = fresh_request();

	request->map_fd = map->descriptor;
	request->key = map->key_size ? (uintptr_t)key : 0;
	request->value = (uintptr_t)value;
	request->flags = flags;
	return bpf(number, request);
}

uint64_t digest_value(uint64_t sum, const struct value *value)
{
	return digest(sum, value, cpus * 24 + 8);
}

static uint64_t digest_queue(const struct map *map)
{
	struct value value = { 0 };
	uint64_t sum = 0;

	while (!command(BPF_MAP_LOOKUP_AND_DELETE_ELEM, map, NULL, &value, 0))
		sum = digest_value(sum, &value);
	return sum;
}

void *map_pages(const struct map *map, size_t size, size_t offset)
{
	void *pages = mmap(NULL, size, PROT_READ, MAP_SHARED, map->descriptor, (off_t)offset);

	if (pages == MAP_FAILED)
		err(1, "mmap");
	return pages;
}

static uint64_t digest_ring(const struct map *map)
{
	size_t page = getpagesize(), size = page + 2 * map->entries;
	uint64_t *head = map_pages(map, size, page), sum = *head;

	for (uint64_t at = 0; at < *head;) {
		const uint8_t *record = (uint8_t *)head + page + at;
		uint32_t word = *(const uint32_t *)record, length = word & ~BPF_RINGBUF_DISCARD_BIT;

		sum = digest(sum + word, record + BPF_RINGBUF_HDR_SZ, length < 16 ? length : 16);
		at += (BPF_RINGBUF_HDR_SZ + length + 7) & ~7;
	}
	munmap(head, size);
	return sum;
}

/* In whatever order the keys come. */
uint64_t digest_keys(const struct map *map)
{
	uint8_t key[16] = { 0 };
	uint64_t sum = 0;
	int result;

	for (void *last = NULL; !(result = command(BPF_MAP_GET_NEXT_KEY, map, last, key, 0));
	     last = key) {
		struct value value = { 0 };
		int found = command(BPF_MAP_LOOKUP_ELEM, map, key, &value, 0);

		sum += digest_value(digest(found, key, sizeof(key)), &value);
	}
	return sum + result;
}

uint64_t digest_map(const struct map *map)
{
	if (map->type == BPF_MAP_TYPE_RINGBUF)
		return digest_ring(map);
	return map->key_size ? digest_keys(map) : digest_queue(map);
}
