/*
 * A running CPU rewrites its stack while we follow it. But the outer frames stay for as long as it
 * is in one long call, which is the case of interest. So only what two looks agree on is kept.
 */
#include "vmm/linux/cpu_stacks.h"

#include "vmm/linux/context.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/task_fields.h"

#define MOST_LOOKS 5

struct look {
	struct task task;
	gva_t pc;
	struct stack_frame frames[UNWIND_MAX_FRAMES];
	size_t depth;
};

static bool is_parked(const struct kernel *kernel, unsigned int vcpu, gva_t pc)
{
	struct kernel_mapping code;

	return kernel_follows_a_crash(kernel) &&
	       (kernel_translate(kernel, pc, &code) ||
		!machine_maps(kernel_machine(kernel), vcpu, pc, code.address));
}

/* The guest may number its CPUs in its own way, but each has stacks of its own. */
static bool find_task(const struct kernel *kernel, const struct vitals *vitals, unsigned int vcpu,
		      gva_t sp, struct task *out)
{
	for (size_t i = 0; i < vitals->cpus.count; i++) {
		size_t cpu = (vcpu + i) % vitals->cpus.count;
		gva_t task = task_of_cpu(kernel, cpu) ?: vitals->cpus.items[cpu].queue.current;

		if (!task_read(kernel, task, out) &&
		    (stack_holds(kernel, out->stack, sp) ||
		     stack_holds(kernel, cpu_interrupt_stack(kernel, cpu), sp)))
			return true;
	}
	return false;
}

static int take_look(const struct kernel *kernel, const struct vitals *vitals, unsigned int vcpu,
		     struct look *out)
{
	struct vcpu_registers registers;

	out->depth = 0;
	if (machine_peek(kernel_machine(kernel), vcpu, &registers))
		return -1;
	out->pc = registers.pc;
	if (address_is_kernel(registers.pc) && address_is_kernel(registers.sp) &&
	    !is_parked(kernel, vcpu, registers.pc) &&
	    find_task(kernel, vitals, vcpu, registers.sp, &out->task))
		out->depth = unwind_vcpu(kernel, &registers, out->frames);
	return 0;
}

static bool are_alike(const struct kernel *kernel, const struct stack_frame *a,
		      const struct stack_frame *b)
{
	struct symbol first, second;

	return a->address == b->address ||
	       (symbol_of_frame(kernel, a, &first) && symbol_of_frame(kernel, b, &second) &&
		first.address == second.address);
}

/* How many outer frames both have. */
static size_t common_depth(const struct kernel *kernel, const struct look *a, const struct look *b)
{
	size_t depth = 0;

	while (depth < MIN(a->depth, b->depth) && a->task.address == b->task.address &&
	       are_alike(kernel, &a->frames[a->depth - 1 - depth],
			 &b->frames[b->depth - 1 - depth]))
		depth++;
	return depth;
}

static int keep(struct stacks *out, const struct look *look, size_t depth)
{
	struct stack stack = { .first_frame = out->frames.count, .depth = depth, .blocked_ns = -1 };

	if (depth) {
		stack.task = look->task;
		stack.pc = look->pc;
	}
	for (size_t i = look->depth - depth; i < look->depth; i++) {
		if (vector_push(&out->frames, look->frames[i]))
			return -1;
	}
	return vector_push(&out->vcpus, stack);
}

static int peek_at(const struct kernel *kernel, const struct vitals *vitals, unsigned int vcpu,
		   struct stacks *out)
{
	struct look looks[2], best = { 0 };
	size_t best_depth = 0;

	for (int i = 0; i < MOST_LOOKS && (!best_depth || best_depth < best.depth); i++) {
		struct look *look = &looks[i % 2];

		if (take_look(kernel, vitals, vcpu, look))
			return -1;

		size_t depth = i ? common_depth(kernel, &looks[0], &looks[1]) : 0;

		if (depth > best_depth) {
			best = *look;
			best_depth = depth;
		}
	}
	return keep(out, &best, best_depth);
}

/* See vcpu.h. */
static unsigned int safe_to_ask(const struct machine *machine, const struct vitals *vitals)
{
	bool all_run = vitals_cpus_online(vitals) >= machine->cpus || vitals->panicked;

	return machine->loses_inits && !all_run ? 1 : machine->cpus;
}

int cpu_stacks_peek(const struct kernel *kernel, const struct vitals *vitals, struct stacks *out)
{
	unsigned int count = safe_to_ask(kernel_machine(kernel), vitals);

	for (unsigned int vcpu = 0; vcpu < count; vcpu++) {
		if (peek_at(kernel, vitals, vcpu, out))
			return -1;
	}
	return 0;
}
