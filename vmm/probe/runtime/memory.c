#include "vmm/probe/runtime/memory.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/linux/types.h"

/* For what the kernel allocates on our behalf with GFP_KERNEL, such as page tables. */
#define MARGIN (128 << 10)

/*
 * Without __GFP_FS no allocation wakes the OOM killer, and without __GFP_IO none waits for a disk
 * that may be what has hung. The bits are in BTF ever since they became an enum; as macros, they
 * had these numbers in every kernel that can be traced.
 */
static const struct {
	const char *name;
	int64_t bit;
} gentle_flags[] = {
	{ "___GFP_ZERO_BIT", 8 },
	{ "___GFP_DIRECT_RECLAIM_BIT", 10 },
	{ "___GFP_KSWAPD_RECLAIM_BIT", 11 },
	{ "___GFP_NOWARN_BIT", 13 },
	{ "___GFP_NORETRY_BIT", 16 },
};

static uint64_t gfp_flags(const struct kernel *kernel)
{
	uint64_t flags = 0;

	for (size_t i = 0; i < ARRAY_SIZE(gentle_flags); i++) {
		int64_t bit;

		if (!enumerator_find(kernel, gentle_flags[i].name, &bit, NULL))
			bit = gentle_flags[i].bit;
		flags |= 1ULL << (bit & 31);
	}
	return flags;
}

int memory_check_kernel(struct runtime *runtime)
{
	runtime->gfp_flags = gfp_flags(runtime->kernel);
	spare_counters_find(runtime->kernel, &runtime->spare);
	if (runtime->guards.return_thunk &&
	    !runtime_function(runtime, "execmem_alloc", "module_alloc", NULL))
		return error_of(
			ERROR_UNSUPPORTED,
			"this kernel guards its returns with a thunk, and has no memory for "
			"the tracer's code in reach of it; build it with CONFIG_MODULES");
	if (!runtime_needs(runtime, "__vmalloc", "__vmalloc_noprof") ||
	    !runtime_needs(runtime, "si_mem_available", NULL) ||
	    !runtime_needs(runtime, "set_memory_ro", NULL) ||
	    !runtime_needs(runtime, "set_memory_x", NULL))
		return -1;
	return 0;
}

static int ask(struct runtime *runtime, const char *function, uint64_t *out)
{
	struct service_call call = { .function = runtime_needs(runtime, function, NULL) };
	int result = call.function ? service_call(runtime, &call) : -1;

	*out = call.result;
	return result;
}

/* At the gate, the page allocator may have been given only a part of the RAM so far. */
static int available_at_gate(struct runtime *runtime, uint64_t *out)
{
	uint64_t reserved = 0;
	int result = runtime->ram ? 0 : ask(runtime, "memblock_phys_mem_size", &runtime->ram);

	result = result ?: ask(runtime, "memblock_reserved_size", &reserved);
	*out = runtime->ram - MIN(runtime->ram, reserved + runtime->taken);
	return result;
}

int memory_available(struct runtime *runtime, uint64_t *out)
{
	if (runtime_at_gate(runtime) && runtime_function(runtime, "deferred_init_memmap", NULL))
		return available_at_gate(runtime, out);

	int result = ask(runtime, "si_mem_available", out);

	if (result)
		return result;
	*out = spare_pages(runtime->kernel, &runtime->spare, *out) *
	       kernel_page_size(runtime->kernel);
	return 0;
}

int memory_check_room(struct runtime *runtime, uint64_t size)
{
	uint64_t available;
	int result = memory_available(runtime, &available);

	if (result || 2 * (size + MARGIN) + runtime->taken <= available)
		return result;
	return error_of(ERROR_UNSUPPORTED,
			"the guest has %" PRIu64
			" KiB of memory available, and vmm never takes more "
			"than half; tracing needs %" PRIu64 " KiB%s. Fewer functions or a smaller "
			"--ring-size need less, and --ps, --stacks and --dmesg need none",
			available >> 10, (size + MARGIN) >> 10, runtime->taken ? " more" : "");
}

gva_t memory_kept_at(const struct runtime *runtime, gva_t keep_at)
{
	gva_t address;

	return kernel_read(runtime->kernel, keep_at, &address, sizeof(address)) ? 0 : address;
}

static int take(struct runtime *runtime, struct service_call *call, size_t size)
{
	int result = 0;

	if (!service_awaits(runtime, call)) {
		call->result = memory_kept_at(runtime, call->keep_at);
		if (call->result)
			return 0;
		result = memory_check_room(runtime, size);
	}
	result = result ?: service_call(runtime, call);
	if (result)
		return result;
	if (!call->result)
		return error_of(
			ERROR_UNSUPPORTED,
			"the guest cannot spare %zu KiB of memory just now. Fewer functions "
			"or a smaller --ring-size need less",
			size >> 10);
	runtime->taken += size;
	return 0;
}

static struct service_call vmalloc_call(const struct runtime *runtime, size_t size)
{
	return (struct service_call){
		.function = runtime_function(runtime, "__vmalloc", "__vmalloc_noprof", NULL),
		.arguments = { size, runtime->gfp_flags },
	};
}

/* As a module's data: its text may come from a cache that grows by 2 MiB at a time. */
static struct service_call module_area_call(const struct runtime *runtime, size_t size)
{
	gva_t execmem = runtime_function(runtime, "execmem_alloc", NULL);
	int64_t type = 0;

	if (!execmem)
		return (struct service_call){
			.function = runtime_needs(runtime, "module_alloc", NULL),
			.arguments = { size },
		};
	enumerator_find(runtime->kernel, "EXECMEM_MODULE_DATA", &type, NULL);
	return (struct service_call){ .function = execmem, .arguments = { type, size } };
}

int memory_get(struct runtime *runtime, gva_t keep_at, size_t size, struct region *out)
{
	if (out->address)
		return 0;

	struct service_call call = vmalloc_call(runtime, size);

	call.keep_at = keep_at;
	return take(runtime, &call, size) ?: region_open(out, runtime->kernel, call.result, size);
}

static int protect(struct runtime *runtime, gva_t address, size_t size)
{
	static const char *const names[] = { "set_memory_ro", "set_memory_x" };
	struct service_call calls[ARRAY_SIZE(names)];
	size_t next = 0;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		calls[i] = (struct service_call){
			.function = runtime_function(runtime, names[i], NULL),
			.arguments = { address, size / kernel_page_size(runtime->kernel) },
		};
		if (service_awaits(runtime, &calls[i]))
			next = i;
	}
	for (; next < ARRAY_SIZE(names); next++) {
		int result = service_call(runtime, &calls[next]);

		if (result)
			return result;
		if ((int)calls[next].result)
			return error_set("the guest's %s() failed with %d", names[next],
					 (int)calls[next].result);
	}
	return 0;
}

int memory_get_code(struct runtime *runtime, gva_t keep_at, size_t size, bool near, gva_t *out)
{
	struct service_call call = (near ? module_area_call : vmalloc_call)(runtime, size);
	int result;

	call.keep_at = keep_at;
	result = call.function ? take(runtime, &call, size) : -1;
	result = result ?: protect(runtime, call.result, size);
	*out = result ? 0 : call.result;
	return result;
}

int memory_put(struct runtime *runtime, gva_t keep_at)
{
	const struct service_call *pending = service_pending(runtime);
	struct service_call call = { .function = runtime_needs(runtime, "vfree", NULL),
				     .arguments = { memory_kept_at(runtime, keep_at) } };

	if (pending && call.function && pending->function == call.function)
		return service_settle(runtime);
	if (!call.arguments[0])
		return 0;

	int result = call.function ? service_open(runtime) : -1;

	/* Forgotten first: a leak is better than a second free. */
	result = result ?:
			  region_store(&runtime->anchor, keep_at - runtime->anchor.address,
				       sizeof(gva_t), 0);
	return result ?: service_call(runtime, &call);
}
