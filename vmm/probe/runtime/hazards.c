#include "vmm/probe/runtime/hazards.h"

#include <string.h>

#include "vmm/linux/identity.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/tasks.h"
#include "vmm/linux/vcpu.h"

#define SMALLEST_FRAME (32 * sizeof(gva_t))

/* While these run, the interrupted address may be in sepc alone. */
static const char *const entry_code[] = {
	"handle_exception", "ret_from_exception",	    "_restore_kernel_tpsp",
	"_save_context",    "_new_vmalloc_restore_context", "restore_all",
	"resume_kernel",
};

static bool is_entry_code(const struct kernel *kernel, gva_t pc)
{
	struct symbol symbol, alias;

	if (!symbol_at(kernel, pc, &symbol))
		return false;
	for (size_t n = 0; symbol_alias(kernel, symbol.address, n, &alias); n++)
		for (size_t i = 0; i < ARRAY_SIZE(entry_code); i++)
			if (!strcmp(alias.name, entry_code[i]))
				return true;
	return false;
}

/* An interrupt frame begins with pc, ra and sp, and that sp points just past the frame. */
static int add_stack(struct hazards *hazards, const struct kernel *kernel, gva_t from, gva_t to)
{
	size_t count = (to - from) / sizeof(gva_t);
	AUTO_FREE gva_t *words = allocate(count + 1, sizeof(gva_t));

	if (!words || kernel_read(kernel, from, words, count * sizeof(gva_t)))
		return -1;
	for (size_t i = 0; i + 2 < count; i++) {
		uint64_t size = words[i + 2] - (from + i * sizeof(gva_t));

		if (size >= SMALLEST_FRAME && size <= 2 * SMALLEST_FRAME &&
		    vector_push(&hazards->addresses, words[i]))
			return -1;
	}
	return 0;
}

static int add_stacks(struct hazards *hazards, const struct kernel *kernel,
		      const struct vcpu_registers *registers)
{
	struct task_layout layout;
	struct task task;
	gva_t address, sp = align_down(registers->sp, sizeof(gva_t));

	if (task_layout_read(kernel, &layout) || task_of_vcpu(kernel, registers, &address) ||
	    task_read(kernel, address, &task))
		return -1;
	if (sp - task.stack < layout.stack_size)
		return add_stack(hazards, kernel, sp, task.stack + layout.stack_size);

	gva_t other = cpu_interrupt_stack(kernel, task.cpu);

	if (sp - other >= layout.interrupt_stack_size ||
	    add_stack(hazards, kernel, sp, other + layout.interrupt_stack_size))
		return -1;
	return add_stack(hazards, kernel, task.stack, task.stack + layout.stack_size);
}

static bool see_vcpu(struct hazards *hazards, const struct kernel *kernel, unsigned int cpu)
{
	struct vcpu_registers registers;
	gva_t before = hazards->firmware[cpu];

	hazards->firmware[cpu] = 1;

	enum vcpu_answer answer = vcpu_ask(kernel, cpu, &registers);

	if (answer != VCPU_ASKED)
		return answer == VCPU_OFFLINE;
	if (registers.user || vcpu_is_nested(kernel, &registers))
		return true;
	/* In the firmware: not started yet, or taken offline if it stays at one place. */
	if ((int64_t)registers.pc >= 0) {
		hazards->firmware[cpu] = registers.pc;
		return !registers.page_root || registers.pc == before;
	}
	return !is_entry_code(kernel, registers.pc) &&
	       !vector_push(&hazards->addresses, registers.pc) &&
	       !add_stacks(hazards, kernel, &registers);
}

static int compare(const void *a, const void *b)
{
	gva_t first = *(const gva_t *)a, second = *(const gva_t *)b;

	return (first > second) - (first < second);
}

static void look(struct hazards *hazards, const struct kernel *kernel)
{
	unsigned int cpus = kernel_machine(kernel)->cpus;

	if (!hazards->firmware)
		hazards->firmware = allocate(EXO_MAX_CPUS, sizeof(*hazards->firmware));
	hazards->current = true;
	hazards->blind = !hazards->firmware;
	hazards->addresses.count = 0;
	for (unsigned int cpu = 0; hazards->firmware && cpu < cpus; cpu++)
		hazards->blind |= !see_vcpu(hazards, kernel, cpu);
	if (hazards->addresses.count)
		qsort(hazards->addresses.items, hazards->addresses.count, sizeof(gva_t), compare);
}

bool hazards_include(struct hazards *hazards, const struct kernel *kernel, gva_t address)
{
	if (!hazards->current)
		look(hazards, kernel);
	return hazards->blind || (hazards->addresses.count &&
				  bsearch(&address, hazards->addresses.items,
					  hazards->addresses.count, sizeof(gva_t), compare));
}

void hazards_free(struct hazards *hazards)
{
	free(hazards->addresses.items);
	free(hazards->firmware);
}
