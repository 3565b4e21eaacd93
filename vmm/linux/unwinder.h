/* What the ways of unwinding share. */
#pragma once

#include "vmm/linux/space.h"
#include "vmm/linux/structs.h"

#define UNWINDER_PAGE 4096

/* In struct pt_regs. */
struct saved_fields {
	struct field pc, sp, fp, link, status, record;
	size_t room; /* that it takes on a stack */
	uint64_t mode_mask, mode_of_user; /* bits of `status` */
};

/* How far RISC-V's entry code has come with struct pt_regs, by the instruction that is to run. */
struct exception_stages {
	gva_t fp_saved; /* from here on the frame pointer is there, and its register borrowed */
	gva_t all_saved;
	gva_t popped; /* the last instruction: they lie just below the stack pointer */
};

/* The frames that follow no compiler's rules: those of exceptions, and the tracer's own. */
struct frame_layout {
	struct saved_fields saved;
	struct range exception_code; /* RISC-V: where the handlers of exceptions return to */
	struct range exception_path; /* RISC-V: that, and the way back out */
	struct exception_stages stages; /* within that path; all 0 if it is not understood */
	VECTOR(gva_t) hidden_returns;
};

struct frame_layout *frame_layout_find(const struct kernel *kernel);
void frame_layout_free(struct frame_layout *layout);

const struct saved_fields *saved_fields_of(const struct kernel *kernel);

/* Keeps the page of stack that it last read: a read may cost a system call for each table. */
struct unwinder {
	const struct kernel *kernel;
	gva_t page; /* 0 if none */
	uint8_t bytes[UNWINDER_PAGE];
};

/* Of up to 8 bytes within one page. 0 if it cannot be read. */
uint64_t stack_field(struct unwinder *unwinder, gva_t object, struct field field);

static inline uint64_t stack_word(struct unwinder *unwinder, gva_t address)
{
	return stack_field(unwinder, address, (struct field){ .size = sizeof(uint64_t) });
}

/* One frame of a stack, and what is known of the registers in it. */
struct frame {
	gva_t pc;
	gva_t sp;
	gva_t fp;
	gva_t link; /* if `interrupted` */
	gva_t saved; /* a struct pt_regs with all the other registers, or 0 */
	bool interrupted; /* `pc` is about to run, and is not a return address */
};

/* Fills `out` from a struct pt_regs. False if they are those of user code. */
bool frame_from_saved(struct unwinder *unwinder, gva_t saved, struct frame *out);

bool address_is_code(const struct kernel *kernel, gva_t address);
bool return_is_hidden(const struct kernel *kernel, gva_t address);
