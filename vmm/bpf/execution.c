#include "vmm/bpf/execution.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/bpf/map_kind.h"
#include "vmm/bpf/outlet_writer.h"

/* Most runs end before the first check, and so never read the clock. */
#define STEPS_BETWEEN_CHECKS 8192
#define BYTES_PER_STEP 8

void execution_begin(struct execution *execution, const struct program *program,
		     const struct surroundings *surroundings)
{
	memset(execution, 0, offsetof(struct execution, frames));
	execution->program = program;
	execution->surroundings = surroundings;
	execution->steps_to_check = STEPS_BETWEEN_CHECKS;
	execution->windows[REGION_CONTEXT] = (struct window){ (uint8_t *)surroundings->context,
							      surroundings->context_size, false };
}

void execution_end(struct execution *execution)
{
	for (unsigned int i = 0; i < MOST_RESERVATIONS; i++) {
		if (execution->reserved_in[i])
			execution_commit(execution, pointer_to(REGION_RESERVATIONS + i, 0), true);
	}
}

const struct surroundings *execution_surroundings(const struct execution *execution)
{
	return execution->surroundings;
}

/* Steps bound what a program computes. The clock bounds the rest, such as slow reads of a guest. */
int execution_check_limits(struct execution *execution)
{
	uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	if (!execution->steps)
		execution->cpu_deadline_ns = cpu_ns + PROGRAM_MOST_CPU_MS * NS_PER_MS;
	execution->steps += STEPS_BETWEEN_CHECKS - execution->steps_to_check;
	if (execution->steps <= PROGRAM_MOST_STEPS && cpu_ns <= execution->cpu_deadline_ns) {
		execution->steps_to_check = STEPS_BETWEEN_CHECKS;
		return 0;
	}
	/* The next instruction fails too, in case a helper takes this for a bad pointer. */
	return error_set("the program runs too long: the guest waits for it, so one run may take "
			 "%d steps and %d ms",
			 PROGRAM_MOST_STEPS, PROGRAM_MOST_CPU_MS);
}

int execution_spend(struct execution *execution, uint64_t steps)
{
	execution->steps_to_check -= MIN(steps, PROGRAM_MOST_STEPS + 1);
	return execution->steps_to_check < 0 ? execution_check_limits(execution) : 0;
}

uint64_t execution_enter_frame(struct execution *execution)
{
	if (execution->depth == MOST_FRAMES) {
		error_set("calls nest deeper than %d frames", MOST_FRAMES);
		return 0;
	}

	unsigned int frame = execution->depth++;

	/* Later it holds only what this run has put there. */
	if (frame == execution->cleared_frames)
		memset(execution->frames[execution->cleared_frames++], 0, FRAME_SIZE);
	execution->windows[REGION_FRAMES + frame] =
		(struct window){ execution->frames[frame], FRAME_SIZE, true };
	return pointer_to(REGION_FRAMES + frame, FRAME_SIZE);
}

void execution_leave_frame(struct execution *execution)
{
	execution->windows[REGION_FRAMES + --execution->depth] = (struct window){ 0 };
}

bool execution_owns(uint64_t address)
{
	return pointer_is_tagged(address);
}

/* A closed one if the pointer is to no memory. `offset` comes back as one into the window. */
static struct window window_at(const struct execution *execution, unsigned int region,
			       uint64_t *offset)
{
	if (region < WINDOW_COUNT)
		return execution->windows[region];
	if (region - REGION_VALUES >= execution->program->map_count)
		return (struct window){ 0 };

	const struct program_map *held = &execution->program->maps[region - REGION_VALUES];
	const struct bpfmap *map = held->map;
	uint64_t value = *offset >> held->shift;

	if (!map->kind->find || value >= map->value_count)
		return (struct window){ 0 };
	*offset -= value << held->shift;
	return (struct window){ map->values + value * map->stride, map->shape.value_size,
				!(map->shape.flags & BPF_F_RDONLY_PROG) };
}

static const char *region_name(unsigned int region)
{
	if (region == REGION_CONTEXT)
		return "the context";
	if (region < REGION_KEYS)
		return "a stack frame";
	if (region < REGION_RESERVATIONS)
		return "a map's key";
	return region < WINDOW_COUNT ? "a ring buffer's record" : "a map's value";
}

static __attribute__((cold)) void refuse_access(const struct execution *execution, uint64_t address,
						size_t size, bool writes)
{
	unsigned int region = pointer_region(address);
	uint64_t offset = pointer_offset(address);
	struct window window = window_at(execution, region, &offset);
	const char *verb = writes ? "write" : "read";

	if (!window.bytes)
		error_set("cannot %s at %#" PRIx64 ", which is not the program's own memory", verb,
			  address);
	else if (writes && !window.is_writable)
		error_set("cannot write to %s, which is read-only", region_name(region));
	else
		error_set("cannot %s %zu bytes at offset %" PRIu64 " of %s, which has %u", verb,
			  size, offset, region_name(region), window.size);
}

static bool is_hidden(const struct surroundings *surroundings, uint64_t offset, size_t size)
{
	return surroundings->hidden_size && offset + size > surroundings->hidden_at &&
	       offset < surroundings->hidden_at + surroundings->hidden_size;
}

void *execution_reach(struct execution *execution, uint64_t address, size_t size, bool writes)
{
	unsigned int region = pointer_region(address);
	uint64_t offset = pointer_offset(address);
	struct window window = window_at(execution, region, &offset);

	if (size > window.size || offset > window.size - size || (writes && !window.is_writable)) {
		refuse_access(execution, address, size, writes);
		return NULL;
	}
	if (region == REGION_CONTEXT && is_hidden(execution->surroundings, offset, size)) {
		error_of(ERROR_UNSUPPORTED, "%s", execution->surroundings->hidden_because);
		return NULL;
	}
	return window.bytes + offset;
}

void *execution_memory(struct execution *execution, uint64_t address, size_t size, bool writes)
{
	/* Helpers take any pointer, also a null one, with a size of 0. */
	if (!size)
		return execution->frames;

	void *bytes = execution_reach(execution, address, size, writes);

	return bytes && !execution_spend(execution, size / BYTES_PER_STEP) ? bytes : NULL;
}

struct bpfmap *execution_map(struct execution *execution, uint64_t handle)
{
	uint64_t index = handle - pointer_to(REGION_MAPS, 0);

	if (index < execution->program->map_count)
		return execution->program->maps[index].map;
	error_set("%#" PRIx64 " is no map", handle);
	return NULL;
}

uint64_t execution_value_pointer(const struct execution *execution, uint64_t handle, size_t value)
{
	size_t index = pointer_offset(handle);

	return pointer_to(REGION_VALUES + index, value << execution->program->maps[index].shift);
}

uint64_t execution_lend_key(struct execution *execution, const void *key, size_t size)
{
	unsigned int region = REGION_KEYS + execution->depth - 1;

	execution->windows[region] = (struct window){ (uint8_t *)key, key ? size : 0, false };
	return pointer_to(region, 0);
}

int execution_reserve(struct execution *execution, struct outlet *ring, uint64_t size,
		      uint64_t *pointer)
{
	unsigned int i = 0;

	while (i < MOST_RESERVATIONS && execution->reserved_in[i])
		i++;
	if (i == MOST_RESERVATIONS)
		return error_set("a program may hold at most %d records of ring buffers at once",
				 MOST_RESERVATIONS);

	void *record = outlet_reserve(ring, size);

	*pointer = record ? pointer_to(REGION_RESERVATIONS + i, 0) : 0;
	if (record) {
		execution->reserved_in[i] = ring;
		execution->windows[REGION_RESERVATIONS + i] = (struct window){ record, size, true };
	}
	return 0;
}

int execution_commit(struct execution *execution, uint64_t pointer, bool discards)
{
	unsigned int i = pointer_region(pointer) - REGION_RESERVATIONS;

	if (i >= MOST_RESERVATIONS || !execution->reserved_in[i] || pointer_offset(pointer))
		return error_set("%#" PRIx64 " is no reserved record of a ring buffer", pointer);

	struct window *window = &execution->windows[REGION_RESERVATIONS + i];

	outlet_commit(execution->reserved_in[i], window->bytes, window->size, discards);
	execution->reserved_in[i] = NULL;
	*window = (struct window){ 0 };
	return 0;
}
