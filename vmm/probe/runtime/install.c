/* Gets the runtime's memory from the guest, or adopts what is there, and puts its code in. */
#include "arch/callsite.h"
#include "vmm/base/error.h"
#include "vmm/probe/runtime/backtraces.h"
#include "vmm/probe/runtime/lookup.h"
#include "vmm/probe/runtime/memory.h"
#include "vmm/probe/runtime/ring_memory.h"
#include "vmm/probe/runtime/slots.h"
#include "vmm/probe/runtime/table_memory.h"

#define SHARED_SIZE (sizeof(struct exo_shared) + BACKTRACES_ROOM)

gva_t runtime_code(const struct runtime *runtime, unsigned int code)
{
	return runtime->image +
	       ((const struct exo_runtime *)runtime->code.runtime.bytes)->code[code];
}

static size_t in_pages(const struct runtime *runtime, size_t size)
{
	return align_up(size, kernel_page_size(runtime->kernel));
}

/* Behind the CPUs' blocks lies the page that a doorbell of last resort stores to. */
static size_t blocks_size(const struct runtime *runtime)
{
	return in_pages(runtime, cpu_block(runtime->cpus)) + kernel_page_size(runtime->kernel);
}

static bool has_code(const struct runtime *runtime)
{
	return region_load(&runtime->anchor, MEMBER(exo_anchor, bracket));
}

/* So that a guest without room for a first tracer keeps nothing of ours. */
static int check_room(struct runtime *runtime, uint64_t rings)
{
	uint64_t rest = SHARED_SIZE + blocks_size(runtime) + runtime->code.runtime.size +
			slots_chunk_size(runtime) + table_memory_needed(runtime, EXO_CHUNK_OPS);

	return has_code(runtime) ? 0 : memory_check_room(runtime, rings + rest);
}

static int get_memory(struct runtime *runtime, uint64_t ring_size)
{
	uint64_t rings = 0;
	int result = memory_put(runtime, memory_home(runtime, EXO_MEMORY_SPARE));

	result = result ?: ring_memory_choose(runtime, ring_size, &rings);
	result = result ?: check_room(runtime, rings);
	result = result ?:
			  memory_get(runtime, memory_home(runtime, EXO_MEMORY_SHARED), SHARED_SIZE,
				     &runtime->shared);
	result = result ?:
			  memory_get(runtime, memory_home(runtime, EXO_MEMORY_CPUS),
				     blocks_size(runtime), &runtime->cpu_blocks);
	result = result ?:
			  memory_get_code(runtime, memory_home(runtime, EXO_MEMORY_CODE),
					  in_pages(runtime, runtime->code.runtime.size),
					  runtime->guards.return_thunk, &runtime->image);
	result = result ?: table_memory_get(runtime);
	return result ?: ring_memory_get(runtime);
}

static int switch_rings(void *context, struct text *text, struct hazards *hazards)
{
	return ring_memory_switch(context, text) ?: text_commit(text);
}

struct code_job {
	struct runtime *runtime;
	gva_t address;
	const void *bytes;
	size_t size;
};

/* The anchor names the bracket only when all else is in place. */
static int put_code(void *context, struct text *text, struct hazards *hazards)
{
	const struct code_job *job = context;
	struct runtime *runtime = job->runtime;
	gva_t bracket = runtime_code(runtime, EXO_CODE_BRACKET);

	if (ring_memory_switch(runtime, text) ||
	    text_write(text, job->address, job->bytes, job->size) ||
	    runtime_refit_resident(runtime, text) ||
	    table_memory_publish(runtime, &runtime->table, text) ||
	    backtraces_describe_padding(runtime, text) ||
	    text_write(text, runtime->anchor.address + offsetof(struct exo_anchor, bracket),
		       &bracket, sizeof(bracket)))
		return -1;
	return text_commit(text);
}

static int install_code(struct runtime *runtime, int doorbell)
{
	AUTO_FREE struct exo_runtime *header = doorbell < 0 ? NULL : runtime_fit_image(runtime);
	struct code_job job = { runtime, runtime->image, header, runtime->code.runtime.size };

	if (!header)
		return -1;
	header->cpus = runtime->cpu_blocks.address;
	header->shared = runtime->shared.address;
	header->tree = header->shared + offsetof(struct exo_shared, tree);
	header->hook = backtraces_hook(runtime);
	header->stack_span = runtime->layout.stack_size / 2;
	header->doorbell = doorbell;
	header->doorbell_page =
		header->cpus + blocks_size(runtime) - kernel_page_size(runtime->kernel);
	header->ops_stride = runtime->ops_stride;
	return runtime_change(runtime, put_code, &job);
}

/* The doorbell starts from the words in the CPUs' blocks, so used blocks are cleared before it. */
static int start(struct runtime *runtime, int (*open_doorbell)(void *context))
{
	if (!has_code(runtime))
		return install_code(runtime, open_doorbell(runtime->context));

	int result = runtime_change(runtime, switch_rings, runtime);

	if (result)
		return result;
	return open_doorbell(runtime->context) < 0 ? -1 : 0;
}

int runtime_install(struct runtime *runtime, uint64_t ring_size,
		    int (*open_doorbell)(void *context))
{
	if (runtime->installed)
		return 0;

	int result = detours_change(runtime, runtime->at_gate ? 0 : DETOUR(EXO_DETOUR_TICK));

	result = result ?: get_memory(runtime, ring_size);
	result = result ?: start(runtime, open_doorbell);
	result = result ?: memory_put(runtime, memory_home(runtime, EXO_MEMORY_SPARE));
	result = result ?: backtraces_register(runtime);
	runtime->installed = !result;
	return result;
}

static int put_bytes(void *context, struct text *text, struct hazards *hazards)
{
	const struct code_job *job = context;

	return text_write(text, job->address, job->bytes, job->size) ?: text_commit(text);
}

int runtime_make_veneer(struct runtime *runtime)
{
	uint8_t bytes[CALLSITE_MAX_VENEER];
	struct code_job job = { runtime, .bytes = bytes, .size = sizeof(bytes) };

	if (runtime->veneer)
		return 0;
	runtime->machine->arch->callsites->veneer(runtime_site_door(runtime), bytes);

	int result = memory_get_code(runtime, memory_home(runtime, EXO_MEMORY_VENEER),
				     kernel_page_size(runtime->kernel), true, &job.address);

	result = result ?: runtime_change(runtime, put_bytes, &job);
	if (!result)
		runtime->veneer = job.address;
	return result;
}
