#include "vmm/linux/dumped_cpus.h"

#include "vmm/base/log.h"
#include "vmm/linux/context.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/tasks.h"

#define ARM64_CLUSTER_SIZE 16 /* vCPUs, in KVM and in QEMU's virt machine */

/* What the kernel says of one of its CPUs. */
struct cpu {
	gva_t task; /* 0 if it has never run */
	uint32_t tid;
	gva_t stack;
	gva_t interrupt_stack;
	uint64_t vcpu; /* in the hypervisor's order */
	bool has_registers;
};

struct cpus {
	const struct kernel *kernel;
	const struct machine_dump *dump;
	struct cpu *items;
	size_t count;
};

struct match {
	struct cpu *cpu; /* NULL if none */
	bool certain;
};

static void cpus_free(struct cpus *cpus)
{
	free(cpus->items);
}

#define AUTO_CPUS __attribute__((cleanup(cpus_free))) struct cpus

/* CPU 0 has booted the kernel: any RISC-V hart, or the CPU on which the last kernel crashed. */
static uint64_t vcpu_of(const struct kernel *kernel, size_t cpu)
{
	gva_t harts = core_symbol(kernel, "__cpuid_to_hartid_map");

	if (harts)
		return kernel_number(kernel, harts + 8 * cpu, 8);

	uint64_t affinity = kernel_number(kernel, core_symbol(kernel, "__cpu_logical_map"), 8);
	uint64_t first = (affinity >> 8) * ARM64_CLUSTER_SIZE + (affinity & 0xff);

	return cpu ? cpu - (cpu <= first) : first;
}

static int cpus_read(struct cpus *cpus, const struct kernel *kernel)
{
	int count = cpus_possible(kernel);

	*cpus = (struct cpus){ kernel, .dump = kernel_machine(kernel)->dump };
	if (count < 0 || !(cpus->items = allocate(count, sizeof(*cpus->items))))
		return -1;
	for (; cpus->count < (size_t)count; cpus->count++) {
		size_t i = cpus->count;
		gva_t task = task_of_cpu(kernel, i);

		cpus->items[i] = (struct cpu){
			.task = task,
			.tid = field_read(kernel, task, kernel->task->tid),
			.stack = field_read(kernel, task, kernel->task->stack),
			.interrupt_stack = cpu_interrupt_stack(kernel, i),
			.vcpu = vcpu_of(kernel, i),
		};
	}
	return 0;
}

static bool is_on_cpu_stack(const struct kernel *kernel, const struct cpu *cpu, gva_t sp)
{
	return stack_holds(kernel, cpu->stack, sp) || stack_holds(kernel, cpu->interrupt_stack, sp);
}

/* Without KASLR, a vCPU that an earlier kernel has parked may seem to be on another CPU's stack. */
static struct cpu *cpu_by_stack(const struct cpus *cpus, unsigned int vcpu)
{
	gva_t sp = cpus->dump->registers[vcpu].sp;

	for (struct cpu *cpu = cpus->items; cpu < cpus->items + cpus->count; cpu++) {
		if ((cpus->dump->has_tids || cpu->vcpu == vcpu) &&
		    is_on_cpu_stack(cpus->kernel, cpu, sp))
			return cpu;
	}
	return NULL;
}

/* A crashed kernel writes no note for a CPU that is offline or does not answer. */
static struct cpu *cpu_by_number(const struct cpus *cpus, unsigned int vcpu)
{
	const struct machine_dump *dump = cpus->dump;

	for (size_t i = dump->has_tids ? vcpu : 0; i < cpus->count; i++) {
		struct cpu *cpu = &cpus->items[i];

		if (cpu->task && !cpu->has_registers &&
		    (dump->has_tids ? cpu->tid == dump->tids[vcpu] : cpu->vcpu == vcpu))
			return cpu;
	}
	return NULL;
}

static bool task_has(const struct kernel *kernel, gva_t task, gva_t address)
{
	uint8_t byte;

	return !kernel_read_as(kernel, task, address, &byte, 1);
}

static struct match match_in_user_mode(const struct cpus *cpus, unsigned int vcpu)
{
	const struct vcpu_registers *registers = &cpus->dump->registers[vcpu];
	struct cpu *cpu = cpu_by_number(cpus, vcpu);

	if (!cpu || !user_address_space(cpus->kernel, cpu->task))
		return (struct match){ 0 };
	if (cpus->dump->has_tids || task_has(cpus->kernel, cpu->task, registers->sp))
		return (struct match){ cpu, true };
	/* Else it may be in a VM of the guest's own, or in RISC-V's firmware. */
	return (struct match){ task_has(cpus->kernel, cpu->task, registers->pc) ? cpu : NULL,
			       false };
}

static struct match match_find(const struct cpus *cpus, unsigned int vcpu)
{
	const struct vcpu_registers *registers = &cpus->dump->registers[vcpu];
	struct kernel_mapping code;

	if (registers->user)
		return match_in_user_mode(cpus, vcpu);

	struct cpu *cpu = cpu_by_stack(cpus, vcpu);
	bool is_ours = cpus->dump->has_tids ||
		       (!kernel_translate(cpus->kernel, registers->pc, &code) && code.executable);

	/* Every boot puts its first stacks at the same addresses, so the stack alone proves
	 * nothing. */
	if (!is_ours)
		return (struct match){ address_is_kernel(registers->pc) ? NULL : cpu, false };
	/* There are more stacks, as for an overflow or an NMI. */
	return (struct match){ cpu ?: cpu_by_number(cpus, vcpu), cpu != NULL };
}

int dumped_cpus_vote(const struct kernel *kernel, struct dumped_votes *out)
{
	AUTO_CPUS cpus;

	*out = (struct dumped_votes){ 0 };
	if (cpus_read(&cpus, kernel))
		return -1;
	for (unsigned int vcpu = 0; vcpu < kernel_machine(kernel)->cpus; vcpu++) {
		struct match match = match_find(&cpus, vcpu);
		const struct vcpu_registers *registers = &cpus.dump->registers[vcpu];

		if (match.certain)
			out->certain++;
		else if (match.cpu)
			out->likely++;
		else if (registers->user || address_is_kernel(registers->pc))
			out->foreign++;
	}
	return 0;
}

static gva_t stack_owner(const struct kernel *kernel, gva_t sp)
{
	struct tasks tasks = { 0 };
	struct task_walk *walk = task_walk_open_brief(kernel, &tasks);
	enum progress progress = walk ? PROGRESS_MORE : PROGRESS_FAILED;
	gva_t owner = 0;

	while (progress == PROGRESS_MORE)
		progress = task_walk_step(walk);
	for (size_t i = 0; progress == PROGRESS_DONE && i < tasks.list.count; i++) {
		if (stack_holds(kernel, tasks.list.items[i].stack, sp))
			owner = tasks.list.items[i].address;
	}
	task_walk_close(walk);
	free(tasks.list.items);
	return owner;
}

/* An arm64 CPU notes its next task a little before it leaves the stack of the last. */
static gva_t running_task(const struct kernel *kernel, const struct cpu *cpu, gva_t base, gva_t sp)
{
	uint64_t queue;

	if (!address_is_kernel(sp) || is_on_cpu_stack(kernel, cpu, sp) ||
	    !per_cpu_find(kernel, "runqueues", "", &queue))
		return cpu->task;

	gva_t idle = member_read(kernel, base + queue, "rq", "idle");

	if (stack_holds(kernel, field_read(kernel, idle, kernel->task->stack), sp))
		return idle;
	return stack_owner(kernel, sp) ?: cpu->task;
}

static void complete(const struct cpus *cpus, struct cpu *cpu, struct vcpu_registers *registers)
{
	const struct kernel *kernel = cpus->kernel;
	enum arch_id id = kernel_arch(kernel)->id;

	/* Its notes have no privilege level, and its firmware keeps the kernel's task pointer. */
	if (id == ARCH_RISCV64) {
		kernel_arch(kernel)->paging->activate(&kernel->space.tables, registers);
		registers->user &= cpu != NULL;
		registers->task_swapped = cpu ? cpu->task : 0;
	} else if (cpu) {
		kernel_arch(kernel)->paging->activate(&kernel->space.tables, registers);
		registers->task = registers->task_swapped = per_cpu_base(kernel, cpu - cpus->items);
		if (id == ARCH_ARM64)
			registers->task =
				running_task(kernel, cpu, registers->task_swapped, registers->sp);
	}
	if (cpu)
		cpu->has_registers = true;
}

int dumped_cpus_complete(const struct kernel *kernel)
{
	struct machine *machine = kernel_machine(kernel);
	AUTO_CPUS cpus;

	if (cpus_read(&cpus, kernel))
		return -1;
	for (unsigned int vcpu = 0; vcpu < machine->cpus; vcpu++)
		complete(&cpus, match_find(&cpus, vcpu).cpu, &machine->dump->registers[vcpu]);
	for (size_t i = 0; machine->dump->has_tids && i < cpus.count; i++) {
		if (cpus.items[i].tid && !cpus.items[i].has_registers)
			log_line("the dump has no registers of CPU %zu, and so no stack of task %u",
				 i, cpus.items[i].tid);
	}
	return 0;
}
