/* Damaged lists of tasks, modules, sites and tracepoints, and damage inside a module. */
#include <assert.h>

#include "tests/support/toy_kernel.h"
#include "tests/support/whole_reads.h"
#include "vmm/linux/context.h"
#include "vmm/linux/identity.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/prototype.h"
#include "vmm/linux/sites.h"
#include "vmm/linux/stacks.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/tasks.h"
#include "vmm/linux/tracepoints.h"

static struct kernel *kernel;

static void use_sites(void)
{
	struct ftrace_sites sites = { 0 };

	if (!sites_read(kernel, &sites)) {
		for (size_t i = 0; i < sites.list.count; i++) {
			assert(!i || sites.list.items[i - 1].ip < sites.list.items[i].ip);
			assert(prototype_of(kernel, sites.list.items[i].function));
		}
	}
	sites_locked(kernel);
	free(sites.list.items);
}

static int describe(void *context, const struct tracepoint *tracepoint)
{
	free(tracepoint_prototype(kernel, tracepoint));
	return 0;
}

static void use_tracepoints(void)
{
	size_t count;
	const struct module *modules = modules_get(kernel, &count);

	tracepoints_each(kernel, NULL, describe, NULL);
	for (size_t i = 0; i < count; i++)
		tracepoints_each(kernel, &modules[i], describe, NULL);
}

static void use(struct toy *toy)
{
	struct stacks stacks = { 0 };
	struct symbol symbol;
	gva_t task;

	modules_refresh(kernel);
	for (size_t i = kernel->symbols.core.list.count; i < symbol_count(kernel); i++) {
		symbol_get(kernel, i, &symbol);
		symbol_at(kernel, symbol.address, &symbol);
	}
	use_sites();
	read_all_stacks(kernel, STACKS_OF_ALL, &stacks);
	task_of_vcpu(kernel, &toy->registers, &task);
	cpu_interrupt_stack(kernel, 0);
	kernel_is_running(kernel);
	use_tracepoints();
	stacks_free(&stacks);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct toy *toy;
	static size_t runs;

	if (!toy)
		toy = toy_create((struct toy_options){ .arch = ARCH_X86_64 });
	/* A kernel keeps names and types, and opening one takes longer than all the rest. */
	if (runs++ % 64 == 0) {
		kernel_close(kernel);
		kernel = kernel_open(&toy->machine, NULL);
	}
	/* As if the module had been loaded anew. */
	modules_destroy(kernel->modules);
	kernel->modules = modules_create();
	kernel->symbols.module_count = kernel->symbols.region_count = 0;
	kernel->types.module_count = 0;
	if (size % 4)
		toy_damage(toy, &toy->memory->lists, sizeof(toy->memory->lists), data, size, use);
	else
		toy_damage(toy, &toy->memory->module_data, sizeof(toy->memory->module_data), data,
			   size, use);
	return 0;
}
