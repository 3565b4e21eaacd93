#include "vmm/linux/context.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/linux/function_scan.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/types.h"

#define MAX_CPUS 8192
#define MIN_STACK_SIZE (8U << 10)
#define MAX_STACK_SIZE (1U << 20)

bool per_cpu_find(const struct kernel *kernel, const char *name, const char *hot_name,
		  uint64_t *out)
{
	struct field hot = field_find(kernel, "pcpu_hot", hot_name);
	struct symbol symbol;

	/* Some releases gather x86's busiest per-CPU variables in one struct. */
	if (!symbol_find(kernel, hot.size ? "pcpu_hot" : name, 0, &symbol) || symbol.module)
		return false;
	*out = symbol.address + hot.offset;
	return true;
}

static bool is_stack_size(uint64_t size)
{
	return size >= MIN_STACK_SIZE && size <= MAX_STACK_SIZE && !(size & (size - 1));
}

/* The function moves to the top of an interrupt stack. */
static uint64_t stack_size_in(const struct kernel *kernel, const char *function)
{
	struct code_facts facts;

	function_scan(kernel, function, &facts);
	for (size_t i = 0; i < facts.count; i++) {
		if (facts.items[i].use == CODE_CONSTANT && is_stack_size(facts.items[i].value))
			return facts.items[i].value;
	}
	return 0;
}

uint64_t task_stack_size(const struct kernel *kernel)
{
	gva_t start = core_symbol(kernel, "init_stack");
	gva_t end = core_symbol(kernel, "__end_init_stack");
	struct type type;

	if (!end)
		end = core_symbol(kernel, "__end_init_task");
	if (start && is_stack_size(end - start))
		return end - start;
	if (type_find(kernel, "union thread_union", &type) && is_stack_size(type_size(type)))
		return type_size(type);
	/* An interrupt stack is as large as a task's. */
	if (is_stack_size(struct_size(kernel, "irq_stack")))
		return struct_size(kernel, "irq_stack");
	return stack_size_in(kernel, "call_on_irq_stack") ?: stack_size_in(kernel, "el1_irq");
}

static uint64_t interrupt_stack_size(const struct kernel *kernel)
{
	uint64_t size = struct_size(kernel, "irq_stack");

	return is_stack_size(size) ? size : kernel->task->stack_size;
}

static int context_not_found(const char *what)
{
	return error_of(
		ERROR_UNSUPPORTED,
		"cannot find %s in the guest kernel: build it with CONFIG_SMP=y and CONFIG_KALLSYMS_ALL=y",
		what);
}

int task_layout_read(const struct kernel *kernel, struct task_layout *out)
{
	struct field count =
		task_field(kernel, "thread_info.preempt.count", "thread_info.preempt_count");

	*out = (struct task_layout){
		.stack_size = kernel->task->stack_size,
		.interrupt_stack_size = interrupt_stack_size(kernel),
		.tid = kernel->task->tid.offset,
		.pid = kernel->task->pid.offset,
		.comm = kernel->task->comm.offset,
		.stack = kernel->task->stack.offset,
		.cpu = kernel->task->cpu.offset,
		.preempt_count = count.offset,
	};
	if (!out->stack_size)
		return context_not_found("the size of a stack");
	if (kernel_arch(kernel)->id != ARCH_X86_64)
		return count.size && kernel->task->cpu.size ?
			       0 :
			       context_not_found("the CPU's number and the preempt count");
	if (!per_cpu_find(kernel, "current_task", "current_task", &out->current) ||
	    !per_cpu_find(kernel, "cpu_number", "cpu_number", &out->cpu) ||
	    !per_cpu_find(kernel, "__preempt_count", "preempt_count", &out->preempt_count))
		return context_not_found("the per-CPU variables of the current task");
	return 0;
}

/* For a kernel whose number of CPUs is fixed when it is built. */
static uint64_t cpus_in_mask(const struct kernel *kernel)
{
	gva_t mask = core_symbol(kernel, "__cpu_possible_mask");

	for (size_t i = MIN(struct_size(kernel, "cpumask"), MAX_CPUS / 8) / 8; mask && i--;) {
		uint64_t word = kernel_number(kernel, mask + 8 * i, 8);

		if (word)
			return 64 * (i + 1) - __builtin_clzll(word);
	}
	return 0;
}

int cpus_possible(const struct kernel *kernel)
{
	gva_t variable = core_symbol(kernel, "nr_cpu_ids");
	uint64_t count = variable ? kernel_number(kernel, variable, 4) : cpus_in_mask(kernel);

	if (!count || count > MAX_CPUS)
		return error_set("the guest claims %" PRIu64
				 " possible CPUs; 1 to %d are supported",
				 count, MAX_CPUS);
	return (int)count;
}

void cpus_online(const struct kernel *kernel, uint8_t *bits, size_t count)
{
	gva_t mask = core_symbol(kernel, "__cpu_online_mask");

	if (!mask || kernel_read(kernel, mask, bits, (count + 7) / 8))
		memset(bits, UINT8_MAX, (count + 7) / 8);
}

bool cpu_is_offline(const struct kernel *kernel, uint64_t cpu)
{
	gva_t mask = core_symbol(kernel, "__cpu_online_mask");
	uint8_t bits;

	return mask && !kernel_read(kernel, mask + cpu / 8, &bits, 1) && !(bits >> cpu % 8 & 1);
}

bool kernel_has_ended(const struct kernel *kernel)
{
	int64_t running;

	return kernel_number(kernel, core_symbol(kernel, "oops_in_progress"), 4) ||
	       (enumerator_find(kernel, "SYSTEM_RUNNING", &running, NULL) &&
		(int64_t)kernel_number(kernel, core_symbol(kernel, "system_state"), 4) > running);
}

bool kernel_follows_a_crash(const struct kernel *kernel)
{
	/* All ones otherwise. */
	uint64_t vmcore = kernel_number(kernel, core_symbol(kernel, "elfcorehdr_addr"), 8);

	return vmcore && vmcore != UINT64_MAX;
}

gva_t per_cpu_base(const struct kernel *kernel, unsigned int cpu)
{
	return kernel_number(kernel, core_symbol(kernel, "__per_cpu_offset") + 8ULL * cpu, 8);
}

gva_t cpu_interrupt_stack(const struct kernel *kernel, unsigned int cpu)
{
	uint64_t variable;

	if (!core_symbol(kernel, "__per_cpu_offset") || (int)cpu >= cpus_possible(kernel) ||
	    (!per_cpu_find(kernel, "irq_stack_ptr", "", &variable) &&
	     !per_cpu_find(kernel, "hardirq_stack_ptr", "hardirq_stack_ptr", &variable)))
		return 0;

	gva_t stack = kernel_number(kernel, variable + per_cpu_base(kernel, cpu), 8);

	if (!address_is_kernel(stack))
		return 0;
	/* x86 points at the top, or in later releases at the last word. */
	if (kernel_arch(kernel)->id == ARCH_X86_64)
		return align_up(stack, kernel_page_size(kernel)) - interrupt_stack_size(kernel);
	return stack;
}

bool stack_holds(const struct kernel *kernel, gva_t stack, gva_t sp)
{
	return stack &&
	       kernel_untag(kernel, sp) - kernel_untag(kernel, stack) <= kernel->task->stack_size;
}

void context_masks_read(const struct kernel *kernel, struct context_masks *out)
{
	/* The second has a count of interrupt disablers below the hardirq bits. */
	static const struct context_masks layouts[] = {
		{ .serving_softirq = 0x100, .hardirq = 0x000f0000, .nmi = 0x00f00000 },
		{ .serving_softirq = 0x100, .hardirq = 0x0f000000, .nmi = 0xf0000000 },
	};
	struct code_facts facts;

	/* The masks are macros, which BTF lacks. This function adds the lowest hardirq bit. */
	function_scan(kernel, "irq_enter_rcu", &facts);
	for (size_t i = 0; i < facts.count; i++) {
		for (size_t j = 0; j < ARRAY_SIZE(layouts); j++) {
			if (facts.items[i].use == CODE_CONSTANT &&
			    facts.items[i].value == (layouts[j].hardirq & -layouts[j].hardirq)) {
				*out = layouts[j];
				return;
			}
		}
	}
	*out = layouts[0];
}
