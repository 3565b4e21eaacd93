#include "vmm/probe/runtime/slots.h"

#include <string.h>

#include "vmm/base/error.h"
#include "vmm/probe/runtime/memory.h"

static size_t ops_size(const struct slots *slots)
{
	return (size_t)EXO_CHUNK_OPS * slots->runtime->ops_stride;
}

size_t slots_chunk_size(const struct runtime *runtime)
{
	return (size_t)EXO_CHUNK_OPS * runtime->ops_stride +
	       ((size_t)runtime->cpus << EXO_COUNTERS_SHIFT);
}

static size_t chunk_home(size_t chunk)
{
	return offsetof(struct exo_shared, chunks) + chunk * sizeof(gva_t);
}

int slots_open(struct slots *slots, struct runtime *runtime, const struct region *shared)
{
	slots_close(slots);
	slots->runtime = runtime;
	for (; slots->chunk_count < EXO_MAX_CHUNKS; slots->chunk_count++) {
		gva_t address = region_load(shared, chunk_home(slots->chunk_count), sizeof(gva_t));

		if (!address)
			break;
		if (region_open(&slots->chunks[slots->chunk_count], runtime->kernel, address,
				slots_chunk_size(runtime)))
			return -1;
	}
	return 0;
}

void slots_close(struct slots *slots)
{
	while (slots->chunk_count)
		region_close(&slots->chunks[--slots->chunk_count]);
}

int slots_grow(struct slots *slots)
{
	struct runtime *runtime = slots->runtime;

	if (slots->chunk_count == EXO_MAX_CHUNKS)
		return error_of(ERROR_UNSUPPORTED, "at most %d sites can be traced",
				SLOT_LIMIT - 1);

	int result = memory_get(runtime, runtime->shared.address + chunk_home(slots->chunk_count),
				slots_chunk_size(runtime), &slots->chunks[slots->chunk_count]);

	slots->chunk_count += !result;
	return result;
}

static const struct region *chunk_of(const struct slots *slots, size_t slot)
{
	return &slots->chunks[slot / EXO_CHUNK_OPS];
}

static size_t ops_offset(const struct slots *slots, size_t slot)
{
	return slot % EXO_CHUNK_OPS * slots->runtime->ops_stride;
}

static size_t counters_offset(const struct slots *slots, size_t slot, unsigned int cpu)
{
	return ops_size(slots) + ((size_t)cpu << EXO_COUNTERS_SHIFT) +
	       slot % EXO_CHUNK_OPS * sizeof(struct exo_counters);
}

gva_t slot_address(const struct slots *slots, size_t slot)
{
	return chunk_of(slots, slot)->address + ops_offset(slots, slot);
}

int slot_fetch(const struct slots *slots, struct slot_run *run, size_t slot, struct exo_ops *out)
{
	size_t stride = slots->runtime->ops_stride;

	if (slot - run->first >= run->count) {
		run->count = 0;
		run->first = align_down(slot, SLOT_RUN_LENGTH);
		if (region_read(chunk_of(slots, slot), ops_offset(slots, run->first), run->bytes,
				SLOT_RUN_LENGTH * stride))
			return -1;
		run->count = SLOT_RUN_LENGTH;
	}
	memcpy(out, run->bytes + (slot - run->first) * stride, sizeof(*out));
	return 0;
}

/* If we are killed meanwhile, the guest must not take a new step with the old step's ops. */
int slots_flush(const struct slots *slots, struct slot_run *run)
{
	size_t stride = slots->runtime->ops_stride, size = run->count * stride;
	uint8_t old[sizeof(run->bytes)], with_old_steps[sizeof(run->bytes)];

	run->count = 0;
	if (!size)
		return 0;

	const struct region *chunk = chunk_of(slots, run->first);
	size_t offset = ops_offset(slots, run->first);

	if (region_read(chunk, offset, old, size))
		return -1;
	memcpy(with_old_steps, run->bytes, size);
	for (size_t at = offsetof(struct exo_ops, step); at < size; at += stride)
		memcpy(with_old_steps + at, old + at, sizeof(uint64_t));
	if (memcmp(with_old_steps, old, size) != 0 &&
	    region_write(chunk, offset, with_old_steps, size))
		return -1;
	if (memcmp(with_old_steps, run->bytes, size) != 0)
		return region_write(chunk, offset, run->bytes, size);
	return 0;
}

int slot_queue(const struct slots *slots, struct slot_run *run, size_t slot, struct exo_ops *ops)
{
	const struct runtime *runtime = slots->runtime;
	gva_t stub = runtime_site_stub(runtime);

	if ((slot != run->first + run->count || slot % SLOT_RUN_LENGTH == 0) &&
	    slots_flush(slots, run))
		return -1;
	if (!run->count)
		run->first = slot;

	uint8_t *place =
		memset(run->bytes + run->count++ * runtime->ops_stride, 0, runtime->ops_stride);

	ops->func = runtime_code(runtime, EXO_CODE_GUEST_FUNC);
	ops->counters = chunk_of(slots, slot)->address + counters_offset(slots, slot, 0);
	memcpy(place, ops, sizeof(*ops));
	if (runtime->direct_call)
		memcpy(place + runtime->direct_call, &stub, sizeof(stub));
	return 0;
}

int slot_write(const struct slots *slots, size_t slot, struct exo_ops *ops)
{
	struct slot_run run = { 0 };

	return slot_queue(slots, &run, slot, ops) ?: slots_flush(slots, &run);
}

int slot_turn_off(const struct slots *slots, size_t slot, gva_t resume_step)
{
	const struct region *chunk = chunk_of(slots, slot);
	size_t offset = ops_offset(slots, slot);

	return region_store(chunk, offset + MEMBER(exo_ops, step), resume_step) ?:
		       region_store(chunk, offset + MEMBER(exo_ops, size), 0);
}

int slot_clear_probe(const struct slots *slots, size_t slot)
{
	return region_store(chunk_of(slots, slot),
			    ops_offset(slots, slot) + MEMBER(exo_ops, is_probe), 0);
}

int slots_read_counters(const struct slots *slots, size_t first, size_t count, unsigned int cpu,
			struct exo_counters *out)
{
	return region_read(chunk_of(slots, first), counters_offset(slots, first, cpu), out,
			   count * sizeof(*out));
}
