#include "vmm/linux/unwind_chain.h"

#include "arch/convention.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"

/* On arm64, the word behind an empty record says what it stands for. */
#define RECORD_IN_SAVED_REGISTERS 2

struct record {
	gva_t fp;
	gva_t pc;
};

static gva_t record_address(const struct kernel *kernel, gva_t fp)
{
	return fp + kernel_arch(kernel)->convention->frame_record;
}

static bool record_read(struct unwinder *unwinder, gva_t fp, struct record *out)
{
	gva_t address = record_address(unwinder->kernel, fp);

	out->fp = stack_word(unwinder, address);
	out->pc = kernel_strip_pointer(unwinder->kernel, stack_word(unwinder, address + 8));
	return fp % 8 == 0 && address_is_kernel(address);
}

static bool is_same_function(const struct kernel *kernel, gva_t pc, gva_t return_address)
{
	struct symbol symbol;

	return symbol_at(kernel, pc, &symbol) && return_address - symbol.address - 1 < symbol.size;
}

/*
 * A function that has no record, not yet or no longer, has its caller in the link register. In one
 * that has, the register holds what the record does, or the way back from a call of its own.
 */
static bool step_by_link(struct unwinder *unwinder, struct frame *frame)
{
	const struct kernel *kernel = unwinder->kernel;
	gva_t link = kernel_strip_pointer(kernel, frame->link);
	struct record record = { 0 };

	if (!address_is_code(kernel, link) || is_same_function(kernel, frame->pc, link) ||
	    (record_read(unwinder, frame->fp, &record) && record.pc == link))
		return false;
	/*
	 * On RISC-V, GCC gives a leaf half a record, with the frame pointer in the other's place.
	 */
	if (record.pc - frame->fp < kernel->task->stack_size)
		frame->fp = record.pc;
	*frame = (struct frame){ .pc = link, .sp = frame->sp, .fp = frame->fp };
	return true;
}

/* An arm64 exception puts a record in its saved registers: an empty one, or a copy of them. */
static gva_t saved_around_record(struct unwinder *unwinder, gva_t fp, struct record record)
{
	const struct kernel *kernel = unwinder->kernel;
	gva_t saved = fp - kernel->frames->saved.record.offset;

	if (!record.fp && !record.pc)
		return kernel->frames->saved.record.size > sizeof(record) &&
				       stack_word(unwinder, fp + sizeof(record)) ==
					       RECORD_IN_SAVED_REGISTERS ?
			       saved :
			       0;
	return stack_field(unwinder, saved, kernel->frames->saved.pc) == record.pc &&
			       stack_field(unwinder, saved, kernel->frames->saved.fp) ==
				       record.fp &&
			       stack_field(unwinder, saved, kernel->frames->saved.sp) - fp <
				       kernel_page_size(kernel) ?
		       saved :
		       0;
}

/* The registers that an exception saved, if `frame` is that of its entry code. */
static gva_t saved_find(struct unwinder *unwinder, const struct frame *frame)
{
	const struct kernel *kernel = unwinder->kernel;
	struct record record;

	/* x86's entry code points the frame pointer at them, and marks it. */
	if (kernel_arch(kernel)->id == ARCH_X86_64)
		return frame->fp % 8 == 1 ? frame->fp - 1 : 0;
	if (!frame->interrupted && range_has(kernel->frames->exception_path, frame->pc))
		return frame->sp;
	if (kernel->frames->saved.record.size && record_read(unwinder, frame->fp, &record))
		return saved_around_record(unwinder, frame->fp, record);
	return 0;
}

/* Whether it was stopped in RISC-V's entry code, at that stage or a later one. */
static bool has_reached(const struct frame_layout *layout, const struct frame *frame, gva_t stage)
{
	return frame->interrupted && stage && frame->pc >= stage &&
	       range_has(layout->exception_path, frame->pc);
}

bool chain_step(struct unwinder *unwinder, struct frame *frame)
{
	const struct frame_layout *layout = unwinder->kernel->frames;
	struct record record;

	if (has_reached(layout, frame, layout->stages.popped))
		return frame_from_saved(unwinder, frame->sp - layout->saved.room, frame);
	if (has_reached(layout, frame, layout->stages.all_saved))
		return frame_from_saved(unwinder, frame->sp, frame);
	if (has_reached(layout, frame, layout->stages.fp_saved))
		frame->fp = stack_field(unwinder, frame->sp, layout->saved.fp);
	if (frame->interrupted && step_by_link(unwinder, frame))
		return true;

	gva_t saved = saved_find(unwinder, frame);

	if (saved)
		return frame_from_saved(unwinder, saved, frame);
	if (!record_read(unwinder, frame->fp, &record) || record.fp == frame->fp)
		return false;
	*frame = (struct frame){
		.pc = record.pc,
		.sp = record_address(unwinder->kernel, frame->fp) + sizeof(record),
		.fp = record.fp,
	};
	return true;
}
