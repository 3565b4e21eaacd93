/* Kernel stack traces: by ORC where the kernel has it, else by frame pointers. */
#pragma once

#include "vmm/linux/symbols.h"
#include "vmm/linux/tasks.h"

#define UNWIND_MAX_FRAMES 127

struct stack_frame {
	gva_t address;
	/* Else it is the next instruction to run, which may be its function's first. */
	bool is_return;
	/* In code made at run time, which may be gone by the time that the frame is shown: */
	uint32_t offset;
	const char *name;
};

bool symbol_of_frame(const struct kernel *kernel, const struct stack_frame *frame,
		     struct symbol *out);

/*
 * Each function fills in up to UNWIND_MAX_FRAMES `frames`, innermost first, and returns their
 * number. The trace ends where the stack can no longer be understood.
 */

/*
 * From a function's entry, before its prologue. `caller` is its return address, which is frame 0;
 * `sp` and `fp` are what the caller will see after the return.
 */
size_t unwind_call(const struct kernel *kernel, gva_t caller, gva_t sp, gva_t fp,
		   struct stack_frame *frames);
size_t unwind_vcpu(const struct kernel *kernel, const struct vcpu_registers *registers,
		   struct stack_frame *frames);
/* From the return addresses that our code in the guest has listed. */
size_t unwind_listed(const struct kernel *kernel, const gva_t *addresses, size_t count,
		     struct stack_frame *frames);
/* From what the guest's own unwinder has found behind an interrupt at `pc`. */
size_t unwind_sampled(const struct kernel *kernel, gva_t pc, gva_t link, const gva_t *addresses,
		      size_t count, struct stack_frame *frames);
/* Until RISC-V's entry code has saved the interrupted address, a trace may lack that frame. */
bool unwind_depends_on_timing(const struct kernel *kernel);
bool unwind_is_badly_timed(const struct kernel *kernel, const struct vcpu_registers *registers);
/* Of a task that is not on a CPU. */
size_t unwind_task(const struct kernel *kernel, const struct task *task,
		   struct stack_frame *frames);

/*
 * Names the return address that the tracer gives to the functions whose returns it traces. It is
 * left out of traces. Its frame is found through the frame pointer on every CPU, and is laid out as
 * the CPU's compilers lay out theirs.
 */
void unwind_see_through(struct kernel *kernel, gva_t return_address);

/* An entry of the kernel's ORC table, and the text that it applies to. */
struct padding_rule {
	gva_t place;
	gva_t start;
	gva_t end;
	uint8_t bytes[6]; /* what would make it say "follow the frame pointer" */
};

/* True if the kernel unwinds by ORC and its entry for `address` says that nothing is known. */
bool unwind_rule_for_padding(const struct kernel *kernel, gva_t address, struct padding_rule *out);

struct exo_orc;

/* Describes the kernel's ORC tables for our code in the guest. Leaves `out` alone without them. */
void unwind_describe_orc(const struct kernel *kernel, struct exo_orc *out);

/* Does each function that calls another keep a frame pointer, or ORC tell of those that do not? */
bool unwind_knows_frames(const struct kernel *kernel);
