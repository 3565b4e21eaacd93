/* Where a stack trace starts and ends. The steps between are in unwind_chain.c and unwind_orc.c. */
#include "vmm/linux/unwind.h"

#include "vmm/linux/generated.h"
#include "vmm/linux/unwinder.h"

/* A task's stack, the interrupt stack and a few for exceptions. Any more, and it is a loop. */
#define MAX_STACK_SWITCHES 6
#define MAX_STEPS (4 * UNWIND_MAX_FRAMES)

/* What each CPU's port of Linux calls the members of struct pt_regs. */
static const struct saved_names {
	const char *pc, *fp, *link, *status;
	unsigned int fp_index, link_index; /* in an array */
	uint64_t mode_mask, mode_of_user;
} saved_names[ARCH_COUNT] = {
	[ARCH_ARM64] = { "pc", "regs", "regs", "pstate", 29, 30, .mode_mask = 0xc },
	[ARCH_RISCV64] = { "epc", "s0", "ra", "status", .mode_mask = 0x100 },
	[ARCH_X86_64] = { "ip", "bp", "", "cs", .mode_mask = 3, .mode_of_user = 3 },
};

static struct field saved_word(const struct kernel *kernel, const char *path, unsigned int index)
{
	struct field field = *path ? field_find(kernel, "pt_regs", path) : (struct field){ 0 };

	return (struct field){ field.offset + 8 * index, MIN(field.size, 8) };
}

void unwind_prepare(struct kernel *kernel)
{
	const struct saved_names *names = &saved_names[kernel_arch(kernel)->id];
	struct symbol leave;

	kernel->saved = (struct saved_fields){
		.pc = saved_word(kernel, names->pc, 0),
		.sp = saved_word(kernel, "sp", 0),
		.fp = saved_word(kernel, names->fp, names->fp_index),
		.link = saved_word(kernel, names->link, names->link_index),
		.status = saved_word(kernel, names->status, 0),
		.record = field_find(kernel, "pt_regs", "stackframe"),
	};
	if (kernel_arch(kernel)->id == ARCH_RISCV64 &&
	    symbol_find(kernel, "ret_from_exception", 0, &leave)) {
		gva_t enter = core_symbol(kernel, "handle_exception");

		if (enter && enter < leave.address) {
			kernel->exception_code = (struct range){ enter, leave.address + 1 - enter };
			kernel->exception_path =
				(struct range){ enter, leave.address + leave.size - enter };
		}
	}
	orc_find(kernel);
}

uint64_t stack_field(struct unwinder *unwinder, gva_t object, struct field field)
{
	gva_t page = align_down(object + field.offset, UNWINDER_PAGE);

	field.offset = object + field.offset - page;
	if (page != unwinder->page)
		unwinder->page =
			kernel_read(unwinder->kernel, page, unwinder->bytes, UNWINDER_PAGE) ? 0 :
											      page;
	return unwinder->page && field_fits(field, UNWINDER_PAGE) ?
		       field_get(unwinder->bytes, field) :
		       0;
}

bool frame_from_saved(struct unwinder *unwinder, gva_t saved, struct frame *out)
{
	const struct saved_names *names = &saved_names[kernel_arch(unwinder->kernel)->id];
	const struct saved_fields *fields = &unwinder->kernel->saved;

	*out = (struct frame){
		.pc = stack_field(unwinder, saved, fields->pc),
		.sp = stack_field(unwinder, saved, fields->sp),
		.fp = stack_field(unwinder, saved, fields->fp),
		.link = stack_field(unwinder, saved, fields->link),
		.saved = saved,
		.interrupted = true,
	};
	return (stack_field(unwinder, saved, fields->status) & names->mode_mask) !=
	       names->mode_of_user;
}

bool address_is_code(const struct kernel *kernel, gva_t address)
{
	struct kernel_mapping mapping;

	/* The first CPU's idle task never returns to the init text, which has been freed. */
	return range_has(kernel->text, address) || range_has(kernel->init_text, address) ||
	       (!kernel_translate(kernel, address, &mapping) && mapping.executable);
}

bool return_is_hidden(const struct kernel *kernel, gva_t address)
{
	for (size_t i = 0; i < kernel->hidden_returns.count; i++) {
		if (kernel->hidden_returns.items[i] == address)
			return true;
	}
	return false;
}

void unwind_see_through(struct kernel *kernel, gva_t return_address)
{
	kernel_change_begin(kernel);
	/* Without memory for it, the address shows in traces. */
	if (!return_is_hidden(kernel, return_address))
		(void)vector_push(&kernel->hidden_returns, return_address);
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
		if (!(kernel->orc.core.count ? orc_step : chain_step)(&unwinder, &frame))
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

/* Then the stack pointer is still the user's, or nothing but saved registers lies above it. */
static bool is_leaving_or_entering_user(const struct kernel *kernel,
					const struct vcpu_registers *registers)
{
	gva_t sp = registers->sp;

	if (!range_has(kernel->exception_path, registers->pc))
		return false;
	/* The test for a stack overflow borrows the register for a single bit. */
	if (!address_is_kernel(sp))
		return sp > 1;
	return -sp % kernel->stack_size <= align_up(struct_size(kernel, "pt_regs"), 16);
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
	if (registers->user || !address_is_kernel(registers->pc))
		return 0;
	if (!is_leaving_or_entering_user(kernel, registers))
		return unwind_from(kernel, frame, frames);
	frames[0] = (struct stack_frame){ .address = registers->pc };
	return 1;
}

bool unwind_depends_on_timing(const struct kernel *kernel)
{
	return kernel->exception_path.size;
}

bool unwind_is_badly_timed(const struct kernel *kernel, const struct vcpu_registers *registers)
{
	return range_has(kernel->exception_path, registers->pc) &&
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
