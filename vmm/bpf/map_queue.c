/* Queues and stacks, which have no keys. */
#include "vmm/bpf/map_kind.h"

struct queue {
	struct bpfmap map;
	uint32_t oldest;
	uint32_t length;
};

static struct queue *queue_of(struct bpfmap *map)
{
	return container_of(map, struct queue, map);
}

static int open_queue(struct bpfmap *map)
{
	if (map->shape.key_size || !map->shape.value_size)
		return map_refuse_shape(map);
	return map_make_values(map, map->shape.max_entries, 0);
}

static uint8_t *value_at(const struct queue *queue, size_t position)
{
	return map_element(&queue->map, (queue->oldest + position) % queue->map.shape.max_entries);
}

static void drop_oldest(struct queue *queue)
{
	queue->oldest = (queue->oldest + 1) % queue->map.shape.max_entries;
	queue->length--;
}

static int push(struct bpfmap *map, const void *key, const void *value, uint64_t flags)
{
	struct queue *queue = queue_of(map);

	if (flags != BPF_ANY && flags != BPF_EXIST)
		return -EINVAL;
	if (queue->length == map->shape.max_entries) {
		if (flags != BPF_EXIST)
			return -E2BIG;
		drop_oldest(queue);
	}
	memcpy(value_at(queue, queue->length++), value, map->shape.value_size);
	return 0;
}

static int peek(struct bpfmap *map, const void *key, void *value)
{
	struct queue *queue = queue_of(map);

	if (!queue->length) {
		memset(value, 0, map->shape.value_size);
		return -ENOENT;
	}

	size_t position = map->shape.type == BPF_MAP_TYPE_STACK ? queue->length - 1 : 0;

	memcpy(value, value_at(queue, position), map->shape.value_size);
	return 0;
}

static int pop(struct bpfmap *map, void *value)
{
	if (peek(map, NULL, value))
		return -ENOENT;
	if (map->shape.type == BPF_MAP_TYPE_STACK)
		queue_of(map)->length--;
	else
		drop_oldest(queue_of(map));
	return 0;
}

static int refuse_removal(struct bpfmap *map, const void *key)
{
	return -EINVAL;
}

static int refuse_walk(struct bpfmap *map, const void *key, void *next)
{
	return -EINVAL;
}

const struct map_kind map_kind_queue = {
	.size = sizeof(struct queue),
	.open = open_queue,
	.remove = refuse_removal,
	.next_key = refuse_walk,
	.read = peek,
	.write = push,
	.pop = pop,
};
