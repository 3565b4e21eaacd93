/*
 * A tool's maps, which live on the host. Functions that return int give 0 or a negative errno, as
 * the kernel's do. The caller keeps threads apart; only the tool's own mappings change meanwhile.
 */
#pragma once

#include <linux/bpf.h>

#include "vmm/base/util.h"

/* Of one map when it is full. Memory is taken as it fills. */
#define BPFMAP_MOST_BYTES (1ULL << 32)

struct bpfmap_shape {
	uint32_t type; /* BPF_MAP_TYPE_* */
	uint32_t key_size;
	uint32_t value_size;
	uint32_t max_entries;
	uint32_t flags;
	uint32_t cpus; /* the guest's possible ones */
	char name[BPF_OBJ_NAME_LEN];
};

struct bpfmap;
struct outlet;

/*
 * With one reference. A failure also sets the error: of ERROR_UNSUPPORTED for a type that we lack
 * or a size past our limit, and of ERROR_USAGE for what the kernel refuses too.
 */
int bpfmap_create(const struct bpfmap_shape *shape, struct bpfmap **out);
struct bpfmap *bpfmap_hold(struct bpfmap *map);
void bpfmap_release(struct bpfmap *map);

const struct bpfmap_shape *bpfmap_shape(const struct bpfmap *map);

/* Of a value as the system call passes it: for a per-CPU map, those of all CPUs. */
size_t bpfmap_user_value_size(const struct bpfmap *map);

/* The commands of the system call. `key` is NULL for the first key, and for a queue or stack. */
int bpfmap_lookup(struct bpfmap *map, const void *key, void *value, uint64_t flags);
int bpfmap_update(struct bpfmap *map, const void *key, const void *value, uint64_t flags);
int bpfmap_delete(struct bpfmap *map, const void *key);
int bpfmap_take(struct bpfmap *map, const void *key, void *value); /* lookup and delete */
int bpfmap_next_key(struct bpfmap *map, const void *key, void *next);
int bpfmap_freeze(struct bpfmap *map);

/* The memfd that a tool may map, which stays the map's; or -1. */
int bpfmap_memory(const struct bpfmap *map);

/* Of a ring buffer; else NULL. */
struct outlet *bpfmap_outlet(const struct bpfmap *map);

/* Of a perf event array, which takes a reference. */
int bpfmap_set_outlet(struct bpfmap *map, uint32_t index, struct outlet *outlet);

/*
 * Of a stack trace map, as bpf_get_stackid() with these BPF_F_* flags: an id or a negative errno.
 * The caller has left out the frames that they skip. Only a full map loses a stack, with ENOMEM.
 */
int64_t bpfmap_add_stack(struct bpfmap *map, const uint64_t *addresses, size_t count,
			 uint64_t flags);
