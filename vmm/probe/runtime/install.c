#include "vmm/probe/runtime/install.h"

#include "arch/callsite.h"
#include "vmm/base/error.h"
#include "vmm/probe/runtime/backtraces.h"
#include "vmm/probe/runtime/memory.h"
#include "vmm/probe/runtime/relocate.h"
#include "vmm/probe/runtime/ring_memory.h"
#include "vmm/probe/runtime/slots.h"
#include "vmm/probe/runtime/table_memory.h"

#define SHARED_SIZE (sizeof(struct exo_shared) + BACKTRACES_ROOM)

static size_t in_pages(const struct runtime *runtime, size_t size)
{
	return align_up(size, kernel_page_size(runtime->kernel));
}

/* Behind the CPUs' blocks lies the page that a doorbell of last resort stores to. */
static size_t blocks_size(const struct runtime *runtime)
{
	return in_pages(runtime, cpu_block(runtime->cpus)) + kernel_page_size(runtime->kernel);
}

bool install_finds_code(const struct runtime *runtime)
{
	return region_load(&runtime->anchor, MEMBER(exo_anchor, bracket));
}

/* So that a guest without room for a first tracer keeps nothing of ours. */
static int check_room(struct runtime *runtime, uint64_t rings)
{
	uint64_t rest = SHARED_SIZE + blocks_size(runtime) + runtime->code.runtime.size +
			slots_chunk_size(runtime) + table_memory_needed(runtime, EXO_CHUNK_OPS);

	return install_finds_code(runtime) ? 0 : memory_check_room(runtime, rings + rest);
}

static int run_stage(struct runtime *runtime, struct install *install)
{
	switch (install->stage) {
	case INSTALL_CLAIMING:
		return detours_change(runtime,
				      runtime_at_gate(runtime) ? 0 : DETOUR(EXO_DETOUR_TICK));
	case INSTALL_FREEING_SPARE:
		return memory_put(runtime, memory_home(runtime, EXO_MEMORY_SPARE));
	case INSTALL_SIZING_RINGS:
		return ring_memory_choose(runtime, install->wanted_ring_size, &install->new_rings);
	case INSTALL_CHECKING_ROOM:
		return check_room(runtime, install->new_rings);
	case INSTALL_GETTING_DATA:
		return memory_get(runtime, memory_home(runtime, EXO_MEMORY_SHARED), SHARED_SIZE, &runtime->shared) ?:
			       memory_get(runtime, memory_home(runtime, EXO_MEMORY_CPUS),
					  blocks_size(runtime), &runtime->cpu_blocks);
	case INSTALL_GETTING_CODE:
		return memory_get_code(runtime, memory_home(runtime, EXO_MEMORY_CODE),
				       in_pages(runtime, runtime->code.runtime.size),
				       runtime->guards.return_thunk, &runtime->image);
	case INSTALL_GETTING_TABLE:
		return table_memory_get(runtime);
	default:
		return ring_memory_get(runtime);
	}
}

int install_memory(struct runtime *runtime, struct install *install)
{
	int result = 0;

	while (install->stage != INSTALL_HAS_MEMORY && !(result = run_stage(runtime, install)))
		install->stage++;
	/* The next tracer may find the guest with more memory, or with less. */
	if (result < 0)
		install->stage = INSTALL_CLAIMING;
	return result;
}

/* The anchor names the bracket only when all else is in place. */
static int put_code(struct runtime *runtime, struct text *text, const struct exo_runtime *image)
{
	gva_t bracket = runtime_code(runtime, EXO_CODE_BRACKET);

	if (ring_memory_switch(runtime, text) ||
	    text_write(text, runtime->image, image, runtime->code.runtime.size) ||
	    runtime_relocate_resident(runtime, text) ||
	    table_memory_publish(runtime, &runtime->table, text) ||
	    backtraces_describe_padding(runtime, text) ||
	    text_write(text, runtime->anchor.address + offsetof(struct exo_anchor, bracket),
		       &bracket, sizeof(bracket)))
		return -1;
	return text_commit(text);
}

int install_code(struct runtime *runtime, int doorbell)
{
	AUTO_FREE struct exo_runtime *header = runtime_relocate_image(runtime);
	struct pause *pause = &runtime->pause;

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
	header->readers = runtime->readers.kit;
	return pause_begin(runtime, pause) ?:
		       pause_end(runtime, pause, put_code(runtime, &pause->text, header));
}

int install_rings(struct runtime *runtime)
{
	struct pause *pause = &runtime->pause;
	int result = pause_begin(runtime, pause);

	if (result)
		return result;
	result = ring_memory_switch(runtime, &pause->text) ?: text_commit(&pause->text);
	return pause_end(runtime, pause, result);
}

/* The spare is now the rings that were replaced, if any. */
int install_finish(struct runtime *runtime)
{
	return memory_put(runtime, memory_home(runtime, EXO_MEMORY_SPARE)) ?:
		       backtraces_register(runtime);
}

int install_veneer(struct runtime *runtime)
{
	struct pause *pause = &runtime->pause;
	uint8_t bytes[CALLSITE_MAX_VENEER];
	gva_t address;
	int result = memory_get_code(runtime, memory_home(runtime, EXO_MEMORY_VENEER),
				     kernel_page_size(runtime->kernel), true, &address);

	result = result ?: pause_begin(runtime, pause);
	if (result)
		return result;
	runtime->machine->arch->callsites->veneer(runtime_site_stub(runtime), bytes);
	result = text_write(&pause->text, address, bytes, sizeof(bytes)) ?:
									   text_commit(&pause->text);
	result = pause_end(runtime, pause, result);
	if (!result)
		runtime->veneer = address;
	return result;
}
