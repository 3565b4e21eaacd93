#include "vmm/linux/variables.h"

#include "vmm/base/error.h"
#include "vmm/linux/context.h"
#include "vmm/linux/function_scan.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"

#define PER_CPU_REACH MIB
#define NEIGHBOUR_REACH 64

static bool are_within(gva_t first, gva_t second, uint64_t reach)
{
	return first - second + reach <= 2 * reach;
}

static gva_t check_panic_cpu(const struct kernel *kernel, gva_t variable)
{
	int32_t cpu = (int32_t)kernel_number(kernel, variable, sizeof(cpu));

	return cpu >= -1 && cpu < cpus_possible(kernel) ? variable : 0;
}

/* It is defined beside the count of free pages, which is exported. */
static gva_t check_swap_total(const struct kernel *kernel, gva_t total)
{
	gva_t unused = core_symbol(kernel, "nr_swap_pages");
	int64_t pages = (int64_t)kernel_number(kernel, total, 8);

	return total != unused && total % 8 == 0 && are_within(total, unused, NEIGHBOUR_REACH) &&
			       pages >= (int64_t)kernel_number(kernel, unused, 8) ?
		       total :
		       0;
}

static gva_t check_runqueues(const struct kernel *kernel, gva_t queues)
{
	gva_t idle = member_read(kernel, per_cpu_base(kernel, 0) + queues, "rq", "idle");

	return idle == kernel->task->init_task ? queues : 0;
}

/* Its timer belongs to a base of the same CPU. */
static gva_t check_tick_state(const struct kernel *kernel, gva_t states)
{
	gva_t first = per_cpu_base(kernel, 0) + states;
	gva_t base = member_read(kernel, first, "tick_sched", "sched_timer.base");

	return are_within(base, first, PER_CPU_REACH) ? states : 0;
}

/* Each is used by a short function. `check` gives its address if a candidate leads to it. */
static const struct clue {
	const char *name;
	const char *function;
	enum code_use use;
	gva_t (*check)(const struct kernel *kernel, gva_t candidate);
} clues[] = {
	[VARIABLE_TAINT] = { "tainted_mask", "get_taint", CODE_LOAD, NULL },
	[VARIABLE_PANIC_CPU] = { "panic_cpu", "nmi_panic", CODE_LOAD, check_panic_cpu },
	[VARIABLE_SWAP_TOTAL] = { "total_swap_pages", "si_swapinfo", CODE_LOAD, check_swap_total },
	[VARIABLE_RUNQUEUES] = { "runqueues", "idle_task", CODE_ADDRESS, check_runqueues },
	[VARIABLE_TICK_STATE] = { "tick_cpu_sched", "tick_get_tick_sched", CODE_ADDRESS,
				  check_tick_state },
};

static gva_t clue_follow(const struct kernel *kernel, const struct clue *clue)
{
	struct code_facts facts;
	gva_t address = 0;

	function_scan(kernel, clue->function, &facts);
	for (size_t i = 0; i < facts.count && !address; i++) {
		gva_t candidate = facts.items[i].value;

		if (facts.items[i].use == clue->use && range_has(kernel->space.image, candidate))
			address = clue->check ? clue->check(kernel, candidate) : candidate;
	}
	return address;
}

gva_t variable_find(const struct kernel *kernel, enum variable variable)
{
	const struct clue *clue = &clues[variable];
	gva_t address = core_symbol(kernel, clue->name) ?: clue_follow(kernel, clue);

	if (!address)
		error_of(ERROR_UNSUPPORTED, "cannot find the kernel's %s", clue->name);
	return address;
}
