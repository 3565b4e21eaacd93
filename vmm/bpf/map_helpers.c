/* The helpers that need no guest. Each checks what the kernel's verifier would have. */
#include <ctype.h>
#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/bpf/execution.h"
#include "vmm/bpf/map_kind.h"
#include "vmm/bpf/outlet_writer.h"

#define MOST_LOOPS (1 << 23)
#define MOST_DIGITS 63 /* that the kernel looks at */
#define STEPS_OF_GUEST_INPUT 64

/* Room for an argument that lies in the guest, as `task->comm` does. */
struct copy {
	uint8_t bytes[FRAME_SIZE];
};

static const void *input(struct execution *execution, uint64_t address, size_t size,
			 struct copy *copy)
{
	const struct surroundings *surroundings = execution->surroundings;

	if (pointer_is_tagged(address) || !size || size > sizeof(copy->bytes))
		return execution_memory(execution, address, size, false);
	if (execution_spend(execution, STEPS_OF_GUEST_INPUT))
		return NULL;
	if (surroundings->read_guest(surroundings->host, address, copy->bytes, size))
		return copy->bytes;
	error_set("cannot read a helper's argument at %#" PRIx64 " in the guest", address);
	return NULL;
}

enum map_use {
	USE_KEYS,
	USE_PER_CPU_KEYS,
	USE_QUEUE,
	USE_PERF_BUFFERS,
	USE_RING,
};

static bool suits(const struct bpfmap *map, enum map_use use)
{
	switch (use) {
	case USE_KEYS:
		return map->kind->find;
	case USE_PER_CPU_KEYS:
		return map_is_per_cpu(&map->shape);
	case USE_QUEUE:
		return map->kind == &map_kind_queue;
	case USE_PERF_BUFFERS:
		return map->shape.type == BPF_MAP_TYPE_PERF_EVENT_ARRAY;
	default:
		return map->kind == &map_kind_ring;
	}
}

static struct bpfmap *map_for(struct execution *execution, uint64_t handle, enum map_use use,
			      bool changes)
{
	struct bpfmap *map = execution_map(execution, handle);

	if (!map)
		return NULL;
	if (!suits(map, use))
		error_set("this helper does not work on the %s", map_title(&map->shape));
	else if (changes && map->shape.flags & BPF_F_RDONLY_PROG)
		error_set("the %s is read-only for programs", map_title(&map->shape));
	else if (map_is_per_cpu(&map->shape) && execution->surroundings->cpu >= map->copies)
		error_set("the %s has no values for CPU %u", map_title(&map->shape),
			  execution->surroundings->cpu);
	else
		return map;
	return NULL;
}

/* Which of an element's values is this run's. */
static uint32_t own_copy(const struct execution *execution, const struct bpfmap *map)
{
	return map_is_per_cpu(&map->shape) ? execution->surroundings->cpu : 0;
}

static int answer(uint64_t *result, int64_t value)
{
	*result = value;
	return 0;
}

static int point_at_value(struct execution *execution, struct bpfmap *map,
			  const uint64_t arguments[5], uint32_t which, uint64_t *result)
{
	struct copy copy;
	const void *key = input(execution, arguments[1], map->shape.key_size, &copy);

	if (!key)
		return -1;

	int64_t element = which < map->copies ? map->kind->find(map, key, true) : -ENOENT;

	if (element < 0)
		return answer(result, 0);
	*result = execution_value_pointer(execution, arguments[0], element * map->copies + which);
	return 0;
}

static int lookup(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct bpfmap *map = map_for(execution, arguments[0], USE_KEYS, false);

	return map ? point_at_value(execution, map, arguments, own_copy(execution, map), result) :
		     -1;
}

static int lookup_of_cpu(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct bpfmap *map = map_for(execution, arguments[0], USE_PER_CPU_KEYS, false);

	return map ? point_at_value(execution, map, arguments, arguments[2], result) : -1;
}

/* The value may lie in that very element, so the rest is cleared last. */
static int fill_element(struct execution *execution, struct bpfmap *map, size_t element,
			const void *value, bool is_new)
{
	uint8_t *values = map_element(map, element);
	size_t start = own_copy(execution, map) * map->stride, end = start + map->shape.value_size;

	memmove(values + start, value, map->shape.value_size);
	if (!is_new)
		return 0;
	memset(values, 0, start);
	memset(values + end, 0, map->copies * map->stride - end);
	return execution_spend(execution, map->copies * map->stride / 64);
}

static int update(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct bpfmap *map = map_for(execution, arguments[0], USE_KEYS, true);
	struct copy key_copy, value_copy;
	const void *key, *value;
	bool is_new;

	if (!map || !(key = input(execution, arguments[1], map->shape.key_size, &key_copy)) ||
	    !(value = input(execution, arguments[2], map->shape.value_size, &value_copy)))
		return -1;

	int64_t element = map->kind->place(map, key, arguments[3], &is_new);

	*result = MIN(element, 0);
	return element < 0 ? 0 : fill_element(execution, map, element, value, is_new);
}

static int remove_key(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct bpfmap *map = map_for(execution, arguments[0], USE_KEYS, true);
	struct copy copy;
	const void *key = map ? input(execution, arguments[1], map->shape.key_size, &copy) : NULL;

	return key ? answer(result, map->kind->remove(map, key)) : -1;
}

static int count_keys(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct bpfmap *map = execution_map(execution, arguments[0]);

	return map ? answer(result, map->kind == &map_kind_hash ? map->count : 0) : -1;
}

static int push(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct bpfmap *map = map_for(execution, arguments[0], USE_QUEUE, true);
	struct copy copy;
	const void *value =
		map ? input(execution, arguments[1], map->shape.value_size, &copy) : NULL;

	return value ? answer(result, map->kind->write(map, NULL, value, arguments[2])) : -1;
}

static int take_from_queue(struct execution *execution, const uint64_t arguments[5], bool removes,
			   uint64_t *result)
{
	struct bpfmap *map = map_for(execution, arguments[0], USE_QUEUE, removes);
	void *value;

	if (!map ||
	    !(value = execution_memory(execution, arguments[1], map->shape.value_size, true)))
		return -1;
	return answer(result,
		      removes ? map->kind->pop(map, value) : map->kind->read(map, NULL, value));
}

static int pop(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	return take_from_queue(execution, arguments, true, result);
}

static int peek(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	return take_from_queue(execution, arguments, false, result);
}

static int visit_elements(struct execution *execution, struct bpfmap *map,
			  const uint64_t arguments[5], uint64_t *visits)
{
	uint64_t handle = arguments[0], stops = 0;

	for (uint32_t position = 0; !stops; position++) {
		const void *key;
		int64_t element = map->kind->at(map, &position, &key);

		if (element == -ERANGE)
			break;
		if (execution_spend(execution, 1))
			return -1;
		if (element < 0)
			continue;

		size_t value = element * map->copies + own_copy(execution, map);
		uint64_t passed[5] = { handle,
				       execution_lend_key(execution, key, map->shape.key_size),
				       execution_value_pointer(execution, handle, value),
				       arguments[2] };
		int outcome = interpreter_call(execution, arguments[1], passed, &stops);

		execution_lend_key(execution, NULL, 0);
		if (outcome)
			return -1;
		++*visits;
	}
	return 0;
}

static int for_each(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct bpfmap *map = map_for(execution, arguments[0], USE_KEYS, false);

	if (!map)
		return -1;
	if (arguments[3])
		return answer(result, -EINVAL);
	*result = 0;
	return visit_elements(execution, map, arguments, result);
}

static int loop(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	uint32_t rounds = arguments[0], round = 0;

	if (arguments[3])
		return answer(result, -EINVAL);
	if (rounds > MOST_LOOPS)
		return answer(result, -E2BIG);
	for (uint64_t stops = 0; round < rounds && !stops; round++) {
		if (interpreter_call(execution, arguments[1], (uint64_t[5]){ round, arguments[2] },
				     &stops))
			return -1;
	}
	return answer(result, round);
}

static int perf_output(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct bpfmap *map = map_for(execution, arguments[1], USE_PERF_BUFFERS, false);
	struct copy copy;
	const void *data = map ? input(execution, arguments[3], arguments[4], &copy) : NULL;
	uint64_t index = arguments[2];

	if (!data)
		return -1;
	if (index & ~BPF_F_INDEX_MASK)
		return answer(result, -EINVAL);
	if (index == BPF_F_CURRENT_CPU)
		index = execution->surroundings->cpu;
	if (index >= map->shape.max_entries)
		return answer(result, -E2BIG);

	struct outlet *outlet = map_outlet_at(map, index);

	return answer(result, outlet ? outlet_put_sample(outlet, data, arguments[4]) : -ENOENT);
}

static struct outlet *ring_for(struct execution *execution, uint64_t handle)
{
	struct bpfmap *map = map_for(execution, handle, USE_RING, false);

	return map ? bpfmap_outlet(map) : NULL;
}

/* A tool that waits is woken by every record, whatever the flags say. */
static int ring_output(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct outlet *ring = ring_for(execution, arguments[0]);
	uint64_t size = arguments[2];
	struct copy copy;
	const void *data = ring ? input(execution, arguments[1], size, &copy) : NULL;

	if (!data)
		return -1;
	if (arguments[3] & ~(uint64_t)(BPF_RB_NO_WAKEUP | BPF_RB_FORCE_WAKEUP))
		return answer(result, -EINVAL);

	void *record = outlet_reserve(ring, size);

	if (!record)
		return answer(result, -EAGAIN);
	outlet_commit(ring, memmove(record, data, size), size, false);
	return answer(result, 0);
}

static int ring_reserve(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct outlet *ring = ring_for(execution, arguments[0]);

	if (!ring)
		return -1;
	if (arguments[2])
		return answer(result, 0);
	return execution_reserve(execution, ring, arguments[1], result);
}

static int ring_submit(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	return execution_commit(execution, arguments[0], false);
}

static int ring_discard(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	return execution_commit(execution, arguments[0], true);
}

static int ring_query(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct outlet *ring = ring_for(execution, arguments[0]);

	return ring ? answer(result, outlet_query(ring, arguments[1])) : -1;
}

/* A tool's programs and commands run one at a time, so a lock has nobody to keep out. */
static int lock_or_unlock(struct execution *execution, const uint64_t arguments[5],
			  uint64_t *result)
{
	return execution_memory(execution, arguments[0], sizeof(struct bpf_spin_lock), true) ? 0 :
											       -1;
}

static int compare_strings(struct execution *execution, const uint64_t arguments[5],
			   uint64_t *result)
{
	uint32_t size = arguments[1];
	struct copy copy;
	const uint8_t *first = input(execution, arguments[0], size, &copy);

	if (!first)
		return -1;
	for (uint32_t i = 0; i < size; i++) {
		const uint8_t *second = execution_reach(execution, arguments[2] + i, 1, false);

		if (!second || execution_spend(execution, 2))
			return -1;
		if (first[i] != *second)
			return answer(result, first[i] < *second ? -1 : 1);
		if (!first[i])
			break;
	}
	return answer(result, 0);
}

static unsigned int digit_value(uint8_t character)
{
	if (isdigit(character))
		return character - '0';
	return isxdigit(character) ? tolower(character) - 'a' + 10 : UINT8_MAX;
}

/* The characters that it took, or a negative errno. Unlike strtoull(), it takes no sign. */
static int64_t parse_digits(const uint8_t *text, size_t size, unsigned int base, uint64_t *number)
{
	bool has_prefix = size >= 2 && text[0] == '0' && tolower(text[1]) == 'x';
	bool overflows = false;

	if (!base && has_prefix && size > 2 && isxdigit(text[2]))
		base = 16;
	else if (!base)
		base = size && text[0] == '0' ? 8 : 10;

	size_t start = base == 16 && has_prefix ? 2 : 0, at = start;

	for (*number = 0; at < size && digit_value(text[at]) < base; at++) {
		overflows |= __builtin_mul_overflow(*number, base, number);
		overflows |= __builtin_add_overflow(*number, digit_value(text[at]), number);
	}
	if (overflows)
		return -ERANGE;
	return at > start ? (int64_t)at : -EINVAL;
}

static int64_t parse_number(const uint8_t *text, size_t size, uint64_t base, bool is_signed,
			    uint64_t *number)
{
	size_t at = 0;
	uint64_t magnitude;

	if (base && base != 8 && base != 10 && base != 16)
		return -EINVAL;
	while (at < size && isspace(text[at]))
		at++;

	bool is_negative = at < size && text[at] == '-';

	at += is_negative;

	int64_t taken = parse_digits(text + at, MIN(size - at, MOST_DIGITS), base, &magnitude);

	if (taken < 0)
		return taken;
	if (is_negative && !is_signed)
		return -EINVAL;
	if (is_signed && magnitude > (uint64_t)INT64_MAX + is_negative)
		return -ERANGE;
	*number = is_negative ? -magnitude : magnitude;
	return at + taken;
}

static int convert_string(struct execution *execution, const uint64_t arguments[5], bool is_signed,
			  uint64_t *result)
{
	struct copy copy;
	const uint8_t *text = input(execution, arguments[0], arguments[1], &copy);
	uint64_t number = 0;
	void *target =
		text ? execution_memory(execution, arguments[3], sizeof(number), true) : NULL;

	if (!target)
		return -1;
	*result = parse_number(text, arguments[1], arguments[2], is_signed, &number);
	memcpy(target, &number, sizeof(number));
	return 0;
}

static int to_signed(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	return convert_string(execution, arguments, true, result);
}

static int to_unsigned(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	return convert_string(execution, arguments, false, result);
}

helper_function *helper_of_maps(uint32_t number)
{
	static helper_function *const helpers[] = {
		[BPF_FUNC_map_lookup_elem] = lookup,
		[BPF_FUNC_map_lookup_percpu_elem] = lookup_of_cpu,
		[BPF_FUNC_map_update_elem] = update,
		[BPF_FUNC_map_delete_elem] = remove_key,
		[BPF_FUNC_map_push_elem] = push,
		[BPF_FUNC_map_pop_elem] = pop,
		[BPF_FUNC_map_peek_elem] = peek,
		[BPF_FUNC_for_each_map_elem] = for_each,
		[BPF_FUNC_loop] = loop,
		[BPF_FUNC_perf_event_output] = perf_output,
		[BPF_FUNC_ringbuf_output] = ring_output,
		[BPF_FUNC_ringbuf_reserve] = ring_reserve,
		[BPF_FUNC_ringbuf_submit] = ring_submit,
		[BPF_FUNC_ringbuf_discard] = ring_discard,
		[BPF_FUNC_ringbuf_query] = ring_query,
		[BPF_FUNC_spin_lock] = lock_or_unlock,
		[BPF_FUNC_spin_unlock] = lock_or_unlock,
		[BPF_FUNC_strncmp] = compare_strings,
		[BPF_FUNC_strtol] = to_signed,
		[BPF_FUNC_strtoul] = to_unsigned,
	};

	if (number == HELPER_MAP_SUM_ELEM_COUNT)
		return count_keys;
	return number < ARRAY_SIZE(helpers) ? helpers[number] : NULL;
}
