/*
 * Assembler macros for every CPU: the tables through which the host finds our code. An image is
 * linked at 0, so the address of a label is its offset.
 */
#include "proto/abi.h"

.macro RESIDENT_HEADER
	.section .header, "a"
	.globl exo_resident
	.hidden exo_resident
	.balign 8
exo_resident:
	.quad EXO_MAGIC
	.org EXO_RESIDENT_STUBS
	.irp stub, exo_gate_stub, exo_tick_stub, exo_update_stub, lookup_stub, literal_stub, tracepoint_stub
	.long \stub
	.endr
#ifdef __x86_64__
	.long return_stub
#else
	.long 0
#endif
	.long exo_fixups, exo_fixups_end
	.org EXO_RESIDENT_SIZE
	.text
.endm

.macro CODE_AT number, label
	.org EXO_RUNTIME_CODE + 4 * (\number)
	.long \label
.endm

/* `registers` is the number of argument registers. */
.macro RUNTIME_HEADER registers
	.section .header, "a"
	.globl exo_runtime
	.hidden exo_runtime
	.balign 8
exo_runtime:
	CODE_AT EXO_CODE_RESUME, resume
	CODE_AT EXO_CODE_CHAIN, chain
	CODE_AT EXO_CODE_REDIRECT, redirect
	CODE_AT EXO_CODE_COUNT_RESUME, count_resume
	CODE_AT EXO_CODE_COUNT, count
	CODE_AT EXO_CODE_WRAP, wrap
	CODE_AT EXO_CODE_WRAP_SAVING, wrap_saving
	CODE_AT EXO_CODE_ELAPSED, elapsed
	CODE_AT EXO_CODE_FINISH, finish
	CODE_AT EXO_CODE_ACTION, action
	CODE_AT EXO_CODE_RETURN_FINISH, return_finish
	CODE_AT EXO_CODE_TEST_PID, test_pid
	CODE_AT EXO_CODE_TEST_TID, test_tid
	CODE_AT EXO_CODE_TEST_CPU, test_cpu
	CODE_AT EXO_CODE_TEST_TREE, test_tree
	CODE_AT EXO_CODE_HOOK, hook
	CODE_AT EXO_CODE_GUEST_FUNC, guest_func
	CODE_AT EXO_CODE_BRACKET, exo_bracket
	CODE_AT EXO_CODE_SAMPLE_CLOCK, exo_sample_clock
	CODE_AT EXO_CODE_CALIBRATE, exo_calibrate
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	.if \n < \registers
	CODE_AT (EXO_CODE_TEST_WORD + \n), test_word_\n
	.endif
	.endr
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8
	.if \n <= \registers
	CODE_AT (EXO_CODE_ENTRY_RESUME + \n), entry_resume_\n
	.endif
	.endr
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8
	.if \n <= \registers
	CODE_AT (EXO_CODE_CALL_RESUME + \n), call_resume_\n
	.endif
	.endr
	CODE_AT EXO_CODE_ONLY_PID, only_pid
	CODE_AT EXO_CODE_ONLY_TID, only_tid
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	.if \n < \registers
	CODE_AT (EXO_CODE_ONLY_WORD + \n), only_word_\n
	.endif
	.endr
	CODE_AT EXO_CODE_SET_PROBE, exo_set_probe
	CODE_AT EXO_CODE_SET_SAMPLER, exo_set_sampler
	CODE_AT EXO_CODE_WIDE_WRAP, wide_wrap
	CODE_AT EXO_CODE_WIDE_WRAP_SAVING, wide_wrap_saving
	CODE_AT EXO_CODE_SET_KPROBE, exo_set_kprobe
	CODE_AT EXO_CODE_SET_WATCH, exo_set_watch
	CODE_AT EXO_CODE_TEST_IN_TASK, test_in_task
	CODE_AT EXO_CODE_ONLY_IN_TASK, only_in_task
	CODE_AT EXO_CODE_TOTAL, exo_fixups
	.long exo_fixups_end
	.org EXO_RUNTIME_SIZE
	.text
.endm

/* Has the host relocate the instruction here: see struct exo_fixup. */
.macro FIXUP field, addend=0
.Lfixup_\@:
	.pushsection .fixups, "a"
	.long .Lfixup_\@
	.short \field, \addend
	.popsection
.endm

.macro FUNCTION name
	.globl \name
	.hidden \name
	.balign 4
\name:
.endm
