/* The inside of maps: what each kind provides, and what programs use. */
#pragma once

#include <errno.h>

#include "vmm/bpf/maps.h"
#include "vmm/bpf/shared_memory.h"

#define ENOTSUPP 524 /* the kernel's own, which its maps let out */

#define MAP_TOOL_ACCESS (BPF_F_RDONLY | BPF_F_WRONLY)
#define MAP_PROGRAM_ACCESS (BPF_F_RDONLY_PROG | BPF_F_WRONLY_PROG)

/* The start of each kind's own struct. */
struct bpfmap {
	struct bpfmap_shape shape;
	const struct map_kind *kind;
	unsigned int references;
	bool frozen;
	uint32_t count; /* of the keys, in the kinds that hash them */

	/* An element has one value, or one for each CPU. Values never move. */
	uint8_t *values;
	size_t value_count;
	size_t stride;
	uint32_t copies; /* values in an element */
	struct shared_memory shared; /* has the values, if a tool may map them */
};

/* Results are an element's number or 0, or else a negative errno. A missing one gives ENOTSUPP. */
struct map_kind {
	size_t size; /* of its struct */
	/* Sets the error too. `close` follows even if it fails. */
	int (*open)(struct bpfmap *map);
	void (*close)(struct bpfmap *map);
	int (*remove)(struct bpfmap *map, const void *key);
	int (*next_key)(struct bpfmap *map, const void *key, void *next);

	/* Of the kinds whose values programs point at. */
	int64_t (*find)(struct bpfmap *map, const void *key, bool is_use);
	/* Where an update goes. `is_new` tells that the element has another key's values. */
	int64_t (*place)(struct bpfmap *map, const void *key, uint64_t flags, bool *is_new);
	/* Positions start at 0. -ENOENT for an empty one, -ERANGE past the last. Keys never move.
	 */
	int64_t (*at)(struct bpfmap *map, const uint32_t *position, const void **key);

	/* Of the other kinds. */
	int (*read)(struct bpfmap *map, const void *key, void *value);
	int (*write)(struct bpfmap *map, const void *key, const void *value, uint64_t flags);
	int (*pop)(struct bpfmap *map, void *value);
};

extern const struct map_kind map_kind_array, map_kind_hash, map_kind_queue, map_kind_stack_traces,
	map_kind_descriptors, map_kind_ring;

/* For `open`. These give 0, or a negative errno with the error set. */
int map_refuse_shape(const struct bpfmap *map);
/* Is there room for the elements, with `overhead` bytes more for each? */
int map_check_size(const struct bpfmap *map, uint64_t elements, uint64_t overhead);
/* Checks that too. */
int map_make_values(struct bpfmap *map, uint64_t elements, uint64_t overhead);

/* For a message, as "hash map 'counts'". It lasts until this thread's next call. */
const char *map_title(const struct bpfmap_shape *shape);

/* `next_key` where the keys are all numbers below max_entries. */
int map_next_index(struct bpfmap *map, const void *key, void *next);

/* Of a perf event array: NULL if there is none. The index must be in range. */
struct outlet *map_outlet_at(const struct bpfmap *map, uint32_t index);

static inline uint32_t map_index(const void *key)
{
	uint32_t index;

	memcpy(&index, key, sizeof(index));
	return index;
}

static inline bool map_is_per_cpu(const struct bpfmap_shape *shape)
{
	return shape->type == BPF_MAP_TYPE_PERCPU_ARRAY ||
	       shape->type == BPF_MAP_TYPE_PERCPU_HASH ||
	       shape->type == BPF_MAP_TYPE_LRU_PERCPU_HASH;
}

static inline bool map_tool_may_write(const struct bpfmap *map)
{
	return !(map->shape.flags & BPF_F_RDONLY) && !map->frozen;
}

/* An element's values lie side by side. */
static inline uint8_t *map_element(const struct bpfmap *map, size_t element)
{
	return map->values + element * map->copies * map->stride;
}
