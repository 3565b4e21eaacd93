/* Where a stack trace starts and ends. The steps between are in unwind_chain.c and unwind_orc.c. */
#include "vmm/linux/unwind.h"

#include "vmm/linux/generated.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/unwind_chain.h"
#include "vmm/linux/unwind_orc.h"
#include "vmm/linux/unwinder.h"

/* A task's stack, the interrupt stack and a few for exceptions. Any more, and it is a loop. */
#define MAX_STACK_SWITCHES 6
#define MAX_STEPS (4 * UNWIND_MAX_FRAMES)

void unwind_see_through(struct kernel *kernel, gva_t return_address)
{
	kernel_change_begin(kernel);
	/* Without memory for it, the address shows in traces. */
	if (!return_is_hidden(kernel, return_address))
		(void)vector_push(&kernel->frames->hidden_returns, return_address);
	kernel_change_end(kernel);
}

bool symbol_of_frame(const struct kernel *kernel, const struct stack_frame *frame,
		     struct symbol *out)
{
	if (!frame->name)
		return (frame->is_return ? symbol_of_return : symbol_at)(kernel, frame->address,
									 out);
	*out = (struct symbol){ .name = frame->name,
				.module = generated_module(frame->name),
				.address = frame->address - frame->offset,
				.type = 't' };
	return true;
}

/* False for a frame of the tracer's own. */
static bool frame_describe(const struct kernel *kernel, const struct frame *frame,
			   struct stack_frame *out)
{
	struct symbol symbol;

	*out = (struct stack_frame){ .address = frame->pc, .is_return = !frame->interrupted };
	if (return_is_hidden(kernel, frame->pc))
		return false;
	if (!generated_symbol_at(kernel, frame->pc - out->is_return, &symbol))
		return true;
	out->name = symbol.name;
	out->offset = frame->pc - symbol.address;
	return !generated_is_ours(symbol.name);
}

static size_t unwind_from(const struct kernel *kernel, struct frame frame,
			  struct stack_frame *frames)
{
	struct unwinder unwinder = { .kernel = kernel };
	size_t switches = 0;
	size_t count = 0;

	for (size_t i = 0; i < MAX_STEPS && count < UNWIND_MAX_FRAMES; i++) {
		gva_t sp = frame.sp;

		/* A call through a bad pointer is interrupted at an address that is no code. */
		if (!frame.interrupted && !address_is_code(kernel, frame.pc))
			break;
		if (frame_describe(kernel, &frame, &frames[count]))
			count++;
		if (!(kernel->orc ? orc_step : chain_step)(&unwinder, &frame))
			break;
		if (frame.sp < sp && ++switches > MAX_STACK_SWITCHES)
			break;
	}
	return count;
}

size_t unwind_call(const struct kernel *kernel, gva_t caller, gva_t sp, gva_t fp,
		   struct stack_frame *frames)
{
	struct frame frame = { .pc = kernel_strip_pointer(kernel, caller), .sp = sp, .fp = fp };

	return unwind_from(kernel, frame, frames);
}

size_t unwind_listed(const struct kernel *kernel, const gva_t *addresses, size_t count,
		     struct stack_frame *frames)
{
	size_t depth = 0;

	for (size_t i = 0; i < count && depth < UNWIND_MAX_FRAMES; i++)
		depth += frame_describe(
			kernel, &(struct frame){ .pc = kernel_strip_pointer(kernel, addresses[i]) },
			&frames[depth]);
	return depth;
}

/* A function without a frame record has its caller in the link register, which the guest ignores.
 */
static bool link_is_passed_over(const struct kernel *kernel, gva_t pc, gva_t link, gva_t next)
{
	struct symbol symbol;

	return link != pc && link != next && address_is_code(kernel, link) &&
	       symbol_at(kernel, pc, &symbol) && link - symbol.address - 1 >= symbol.size;
}

size_t unwind_sampled(const struct kernel *kernel, gva_t pc, gva_t link, const gva_t *addresses,
		      size_t count, struct stack_frame *frames)
{
	size_t first = count && addresses[0] == pc;
	size_t depth = frame_describe(kernel, &(struct frame){ pc, .interrupted = true }, frames);

	link = kernel_strip_pointer(kernel, link);
	if (count && link_is_passed_over(kernel, pc, link, first < count ? addresses[first] : 0))
		depth += frame_describe(kernel, &(struct frame){ .pc = link }, &frames[depth]);
	for (size_t i = first; i < count && depth < UNWIND_MAX_FRAMES; i++)
		depth += frame_describe(kernel, &(struct frame){ .pc = addresses[i] },
					&frames[depth]);
	return depth;
}

/*
 * Then the stack pointer is still the user's, or nothing but saved registers lies above it. Kernel
 * code, which can be as near the top of an interrupt stack, has its frame pointer on that stack.
 */
static bool is_leaving_or_entering_user(const struct kernel *kernel,
					const struct vcpu_registers *registers)
{
	uint64_t size = kernel->task->stack_size;
	gva_t sp = registers->sp;

	if (!size || !range_has(kernel->frames->exception_path, registers->pc))
		return false;

	uint64_t stack = address_is_kernel(registers->fp) ? (registers->fp - 1) / size : 0;

	/* The test for a stack overflow divides the register by the size, then keeps one bit. */
	if (!address_is_kernel(sp))
		return sp > 1 && sp != stack;
	return -sp % size <= kernel->frames->saved.room && sp / size != stack;
}

/*
 * A crashed kernel saves the registers of the fault, which may be a call through any bad pointer.
 * In other dumps only a null pointer is told from the firmware, which is entered on the same stack.
 */
static bool has_strayed(const struct kernel *kernel, const struct vcpu_registers *registers)
{
	const struct machine_dump *dump = kernel_machine(kernel)->dump;

	return dump && address_is_kernel(registers->sp) && (dump->has_tids || !registers->pc);
}

size_t unwind_vcpu(const struct kernel *kernel, const struct vcpu_registers *registers,
		   struct stack_frame *frames)
{
	struct frame frame = {
		.pc = registers->pc,
		.sp = registers->sp,
		.fp = registers->fp,
		.link = registers->link,
		.interrupted = true,
	};

	/* A RISC-V vCPU may be in the firmware, on behalf of the kernel or parked by it. */
	if (registers->user ||
	    (!address_is_kernel(registers->pc) && !has_strayed(kernel, registers)))
		return 0;
	if (!is_leaving_or_entering_user(kernel, registers))
		return unwind_from(kernel, frame, frames);
	frames[0] = (struct stack_frame){ .address = registers->pc };
	return 1;
}

bool unwind_knows_frames(const struct kernel *kernel)
{
	switch (kernel_arch(kernel)->id) {
	case ARCH_X86_64:
		return kernel->orc || field_find(kernel, "unwind_state", "next_bp").size;
	case ARCH_RISCV64:
		/* CONFIG_PERF_EVENTS selects CONFIG_FRAME_POINTER, which leaves no other trace. */
		return core_symbol(kernel, "perf_callchain_kernel");
	default:
		return true;
	}
}

bool unwind_depends_on_timing(const struct kernel *kernel)
{
	return kernel->frames->exception_path.size;
}

bool unwind_is_badly_timed(const struct kernel *kernel, const struct vcpu_registers *registers)
{
	gva_t all_saved = kernel->frames->stages.all_saved;

	return range_has(kernel->frames->exception_path, registers->pc) &&
	       (!all_saved || registers->pc < all_saved) &&
	       !is_leaving_or_entering_user(kernel, registers);
}

/* As the switch to another task left it. */
static struct frame frame_of_task(const struct kernel *kernel, gva_t task)
{
	static const char *const paths[ARCH_COUNT][3] = {
		[ARCH_ARM64] = { "thread.cpu_context.pc", "thread.cpu_context.sp",
				 "thread.cpu_context.fp" },
		[ARCH_RISCV64] = { "thread.ra", "thread.sp", "thread.s" },
	};
	const char *const *path = paths[kernel_arch(kernel)->id];

	if (path[0])
		return (struct frame){ .pc = member_read(kernel, task, "task_struct", path[0]),
				       .sp = member_read(kernel, task, "task_struct", path[1]),
				       .fp = member_read(kernel, task, "task_struct", path[2]) };

	gva_t top = member_read(kernel, task, "task_struct", "thread.sp");

	return (struct frame){ .pc = member_read(kernel, top, "inactive_task_frame", "ret_addr"),
			       .sp = top + struct_size(kernel, "inactive_task_frame"),
			       .fp = member_read(kernel, top, "inactive_task_frame", "bp") };
}

size_t unwind_task(const struct kernel *kernel, const struct task *task, struct stack_frame *frames)
{
	if (!task->stack)
		return 0;

	struct frame frame = frame_of_task(kernel, task->address);
	struct symbol symbol;

	frame.pc = kernel_strip_pointer(kernel, frame.pc);
	/* A task that has never run will start at the top of a function, and has no caller. */
	if (symbol_at(kernel, frame.pc, &symbol) && symbol.address == frame.pc) {
		frames[0] = (struct stack_frame){ .address = frame.pc };
		return 1;
	}
	return unwind_from(kernel, frame, frames);
}
