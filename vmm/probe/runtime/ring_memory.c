#include "vmm/probe/runtime/ring_memory.h"

#include "vmm/base/error.h"
#include "vmm/linux/vcpu.h"
#include "vmm/probe/runtime/backtraces.h"
#include "vmm/probe/runtime/memory.h"

#define USUAL_RING (4 << 20)
#define USUAL_RINGS_IN_ALL (64 << 20)
#define SMALLEST_USUAL_RING (256 << 10)
/* Unless told otherwise, the rings take at most one part in so many of the available memory. */
#define PARTS 8
#define SMALLEST_CHOSEN_RING (16 << 10)
#define RING_UNIT 4096

uint64_t ring_memory_usual_size(const struct runtime *runtime)
{
	uint64_t share = MIN(USUAL_RINGS_IN_ALL / runtime->cpus, USUAL_RING);

	return align_up(MAX(share, SMALLEST_USUAL_RING), RING_UNIT);
}

/* 0 if there are none. */
static uint64_t present_size(const struct runtime *runtime)
{
	if (!memory_kept_at(runtime, memory_home(runtime, EXO_MEMORY_RINGS)))
		return 0;
	return region_load(&runtime->anchor, MEMBER(exo_anchor, ring_size));
}

static int choose_by_memory(struct runtime *runtime, uint64_t present)
{
	uint64_t usual = ring_memory_usual_size(runtime), available;

	runtime->ring_size = usual;
	if (present == usual)
		return 0;

	int result = memory_available(runtime, &available);
	uint64_t share = MAX(available / PARTS / runtime->cpus, SMALLEST_CHOSEN_RING);

	if (share >= usual)
		return result;
	/* New ones need memory beside the old, which is worth it only for a real gain. */
	runtime->ring_size = 2 * present > share ? present : align_down(share, RING_UNIT);
	return result;
}

int ring_memory_choose(struct runtime *runtime, uint64_t wanted, uint64_t *to_allocate)
{
	uint64_t present = present_size(runtime);
	int result = 0;

	if (wanted)
		runtime->ring_size = align_up(wanted, RING_UNIT);
	else
		result = choose_by_memory(runtime, present);
	*to_allocate = runtime->ring_size == present ? 0 : runtime->cpus * runtime->ring_size;
	return result;
}

int ring_memory_get(struct runtime *runtime)
{
	uint64_t present = present_size(runtime);
	bool replaces = present && present != runtime->ring_size;

	region_close(&runtime->rings);
	if (!present &&
	    region_store(&runtime->anchor, MEMBER(exo_anchor, ring_size), runtime->ring_size))
		return -1;
	return memory_get(runtime,
			  memory_home(runtime, replaces ? EXO_MEMORY_SPARE : EXO_MEMORY_RINGS),
			  runtime->cpus * runtime->ring_size, &runtime->rings);
}

static bool rings_are_in_use(const struct runtime *runtime)
{
	struct vcpu_registers registers;

	for (unsigned int cpu = 0; cpu < runtime->machine->cpus; cpu++) {
		enum vcpu_answer answer = vcpu_ask(runtime->kernel, cpu, &registers);

		if (answer == VCPU_FAILED || answer == VCPU_CHANGING ||
		    registers.pc - runtime->image < runtime->code.runtime.size)
			return true;
	}
	for (unsigned int cpu = 0; cpu < runtime->cpus; cpu++)
		if (region_load(&runtime->cpu_blocks, cpu_block(cpu) + MEMBER(exo_cpu, busy)))
			return true;
	return false;
}

static int start_cpu(const struct runtime *runtime, struct text *text, unsigned int cpu)
{
	gva_t ring = runtime->rings.address + cpu * runtime->ring_size;
	const struct exo_cpu block = {
		.head = ring,
		.ids_offset = runtime->layout.tid,
		.comm_offset = runtime->layout.comm,
		.preempt_offset = runtime->layout.preempt_count,
		.hook = backtraces_hook(runtime),
		.ring = ring,
		.ring_end = ring + runtime->ring_size,
		.tail = ring,
		.clock_wanted = 1,
	};

	return text_write(text, runtime->cpu_blocks.address + cpu_block(cpu), &block,
			  sizeof(block));
}

int ring_memory_switch(struct runtime *runtime, struct text *text)
{
	struct exo_anchor anchor;

	if (runtime->inherited && rings_are_in_use(runtime))
		return error_of(ERROR_BUSY, "a CPU of the guest is still writing to its old ring");
	/* If we die, the next vmm frees the spare, which must not be rings that a CPU is on. */
	if (region_store(&runtime->anchor, MEMBER(exo_anchor, memory[EXO_MEMORY_SPARE]), 0) ||
	    region_read(&runtime->anchor, 0, &anchor, sizeof(anchor)))
		return -1;
	for (unsigned int cpu = 0; cpu < runtime->cpus; cpu++)
		if (start_cpu(runtime, text, cpu))
			return -1;
	if (anchor.memory[EXO_MEMORY_RINGS] == runtime->rings.address)
		return 0;
	anchor.memory[EXO_MEMORY_SPARE] = anchor.memory[EXO_MEMORY_RINGS];
	anchor.memory[EXO_MEMORY_RINGS] = runtime->rings.address;
	anchor.ring_size = runtime->ring_size;
	/* These lie side by side, and one write is never torn. */
	return text_write(text, runtime->anchor.address + offsetof(struct exo_anchor, ring_size),
			  &anchor.ring_size, sizeof(anchor.ring_size) + sizeof(anchor.memory));
}
