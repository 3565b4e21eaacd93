#include "vmm/linux/trap_path.h"

#include "vmm/base/error.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/tasks.h"
#include "vmm/linux/variables.h"

static int refuse(const char *what)
{
	return error_of(ERROR_UNSUPPORTED, "it lies in %s, where a trap itself writes", what);
}

static int check_task(const struct kernel *kernel, gva_t task, gva_t address)
{
	gva_t stack = member_read(kernel, task, "task_struct", "stack");

	if (range_has((struct range){ task, struct_size(kernel, "thread_info") }, address))
		return refuse("a task's thread_info");
	if (range_has((struct range){ stack, task_stack_size(kernel) }, address))
		return refuse("a task's stack");
	return 0;
}

static int check_tasks(const struct kernel *kernel, gva_t address)
{
	struct tasks tasks = { 0 };
	struct task_walk *walk = task_walk_open_brief(kernel, &tasks);
	int result = walk ? PROGRESS_MORE : -1;

	while (result > 0)
		result = task_walk_step(walk);
	for (size_t i = 0; !result && i < tasks.list.count; i++)
		result = check_task(kernel, tasks.list.items[i].address, address);
	task_walk_close(walk);
	free(tasks.list.items);
	return result;
}

static int check_cpus(const struct kernel *kernel, gva_t address)
{
	gva_t start = core_symbol(kernel, "__per_cpu_start");
	struct range variables = { start, core_symbol(kernel, "__per_cpu_end") - start };
	gva_t queues = variable_find(kernel, VARIABLE_RUNQUEUES);
	struct task_layout layout;

	if (task_layout_read(kernel, &layout))
		return -1;
	if (range_has(variables, address))
		return refuse("the per-CPU variables");
	for (int cpu = cpus_possible(kernel); cpu-- > 0;) {
		gva_t base = per_cpu_base(kernel, cpu), stack = cpu_interrupt_stack(kernel, cpu);

		if (range_has(variables, address - base))
			return refuse("the per-CPU variables");
		if (range_has((struct range){ stack, layout.interrupt_stack_size }, address))
			return refuse("an interrupt stack");
		if (queues &&
		    check_task(kernel, member_read(kernel, base + queues, "rq", "idle"), address))
			return -1;
	}
	return 0;
}

int trap_path_check(const struct kernel *kernel, gva_t address)
{
	bool is_static = range_has(kernel->space.image, address) || module_at(kernel, address);

	if (check_cpus(kernel, address) || check_task(kernel, kernel->task->init_task, address))
		return -1;
	return is_static ? 0 : check_tasks(kernel, address);
}
