/* The bpf() system call, and digests of what its maps hold. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MOST_CPUS 64
#define RING_SIZE 65536

struct map {
	uint32_t type, key_size, value_size, entries, flags;
	int descriptor;
};

/* With room for each CPU's value, and some to show a copy that is too long. */
struct value {
	uint8_t bytes[MOST_CPUS * 24 + 8];
};

/* A negative errno on failure. */
int bpf(int command, union bpf_attr *request);
union bpf_attr *fresh_request(void);

int create(struct map *map);
int command(int number, const struct map *map, const void *key, void *value, uint64_t flags);
void *map_pages(const struct map *map, size_t size, size_t offset);

uint64_t digest_value(uint64_t sum, const struct value *value);
uint64_t digest_keys(const struct map *map);
uint64_t digest_map(const struct map *map);
