/*
 * The steps. Live throughout: x0-x8 and x18-x29, x9 (the caller's return address), x30 (the address
 * behind the site), x11 (the ops) and x10 (the step). x12-x17 and the flags are free. At a return
 * only x0, x1 and x18-x29 are the kernel's.
 */
#include "guest/common/asm.inc"

	RUNTIME_HEADER 8

/* The host skips the landing pad in a kernel that does not ask for one. */
.macro STEP name
\name:
	bti	c
.endm

.macro ENTER_STEP
	ldr	x17, [x10, #EXO_STEP_CODE]
	br	x17
.endm

.macro GO_ON which
	ldr	x10, [x10, #\which]
	ENTER_STEP
.endm

/* By `ret`, which needs no landing pad and keeps the return predictor in step. */
.macro RESUME
	mov	x17, x30
	mov	x30, x9
	ret	x17
.endm

/* Leaves the task in x12 and the CPU's number in x13. */
.macro WHO
	mrs	x12, sp_el0
	FIXUP	EXO_FIELD_CPU
	ldr	w13, [x12]
.endm

.macro MASK
	mrs	x16, daif
	msr	daifset, #3
.endm

.macro CPU_BLOCK
	WHO
	ldr	x14, exo_runtime + EXO_RUNTIME_CPUS
	add	x13, x14, x13, lsl #EXO_CPU_SHIFT
.endm

.macro TASK_FIELD to, field
	ldr	x13, exo_runtime + EXO_RUNTIME_FIELDS + 8 * \field
	mrs	x12, sp_el0
	ldr	\to, [x12, x13]
.endm

STEP resume
	RESUME

STEP chain
	ldr	x17, [x11, #EXO_OPS_CHAIN]
	cbz	x17, resume
	ret	x17

STEP redirect
	ldr	x17, [x11, #EXO_OPS_REDIRECT]
	cbz	x17, resume
	mov	x30, x9
	ret	x17

/* ftrace_caller was chained to and takes our ops for the guest's: pass the call on. */
guest_func:
	bti	c
	ldr	x2, [x2, #EXO_OPS_GUEST_OPS]
	ldr	x17, [x2]
	br	x17

.macro INCREMENT offset
	MASK
	WHO
	ldr	x14, [x11, #EXO_OPS_COUNTERS]
	add	x14, x14, x13, lsl #EXO_COUNTERS_SHIFT
	ldr	x15, [x14, \offset]
	add	x15, x15, #1
	str	x15, [x14, \offset]
	msr	daif, x16
.endm

STEP count_resume
rejected:
	INCREMENT 0
	RESUME

STEP count
	ldr	x17, [x10, #EXO_STEP_LOW]
	INCREMENT x17
	GO_ON	EXO_STEP_NEXT

/* Leaves `other` in x14. */
.macro COMPARE value
	ldp	x14, x15, [x10, #EXO_STEP_OTHER]	/* other, low */
	sub	x13, \value, x15
	ldp	x15, x16, [x10, #EXO_STEP_MASK]		/* mask, span */
	and	x13, x13, x15
	cmp	x13, x16
.endm

.macro TEST value
	COMPARE	\value
	b.ls	test_passed
	mov	x10, x14
	ENTER_STEP
.endm

.irp n, 0, 1, 2, 3, 4, 5, 6, 7
STEP test_word_\n
	TEST	x\n
STEP only_word_\n
	COMPARE	x\n
	b.hi	rejected
	GO_ON	EXO_STEP_NEXT
.endr

.macro ONLY_TASK name, field
STEP \name
	TASK_FIELD w13, \field
	ldr	x14, [x10, #EXO_STEP_LOW]
	cmp	x13, x14
	b.ne	rejected
	GO_ON	EXO_STEP_NEXT
.endm

	ONLY_TASK only_pid, EXO_FIELD_PID
	ONLY_TASK only_tid, EXO_FIELD_TID

STEP test_pid
	TASK_FIELD w13, EXO_FIELD_PID
	TEST	x13

STEP test_tid
	TASK_FIELD w13, EXO_FIELD_TID
	TEST	x13

.macro TASK_WORD
	ldr	x13, [x10, #EXO_STEP_ACTION]
	mrs	x12, sp_el0
	ldr	x13, [x12, x13]
.endm

STEP test_in_task
	TASK_WORD
	TEST	x13

STEP only_in_task
	TASK_WORD
	COMPARE	x13
	b.hi	rejected
	GO_ON	EXO_STEP_NEXT

STEP test_cpu
	WHO
	TEST	x13

STEP test_tree
	mrs	x12, sp_el0
	lsr	x12, x12, #EXO_TREE_SHIFT
	and	x12, x12, #EXO_TREE_MASK
	ldr	x13, exo_runtime + EXO_RUNTIME_TREE
	ldr	w13, [x13, x12]
	cbnz	w13, test_passed
	GO_ON	EXO_STEP_OTHER

test_passed:
	GO_ON	EXO_STEP_NEXT

/* Goes on if sp is in the upper half of the stack at `base`, whose half size is in x15. */
.macro ON_STACK base, otherwise
	sub	\base, sp, \base
	sub	\base, \base, x15
	cmp	\base, x15
	b.hs	\otherwise
.endm

/*
 * After ON_STACK x14: puts in x16 how many bytes lie below the caller's frame record, or else below
 * the top of the stack. Goes on if a copy of them still lies in the upper half.
 */
.macro MEASURE_CALLER otherwise
	ldr	x16, [x10, #EXO_STEP_MASK]
	orr	x16, x16, x29
	mov	x12, sp
	sub	x16, x16, x12
	sub	x12, x15, x14
	cmp	x16, x12
	csel	x16, x16, x12, ls
	cmp	x16, x14
	b.hi	\otherwise
	cmp	x16, x15, lsr #EXO_COPY_SHIFT
	b.hi	\otherwise
.endm

.macro WRAP name, saving, wide
STEP \name
	TASK_FIELD x14, EXO_FIELD_STACK
	ldr	x15, exo_runtime + EXO_RUNTIME_STACK_SPAN
	ON_STACK x14, 4f
1:	.if \wide
	MEASURE_CALLER no_wrap
	.endif
	stp	x29, x9, [sp, #-EXO_FRAME_FP]!
	mov	x29, sp
	ldr	x12, [x10, #EXO_STEP_LOW]
	stp	x12, x11, [sp, #-16]!
	.if \saving
	mrs	x12, cntvct_el0
	stp	x12, xzr, [sp, #-16]!
	stp	x0, x1, [sp, #-64]!
	stp	x2, x3, [sp, #16]
	stp	x4, x5, [sp, #32]
	stp	x6, x7, [sp, #48]
	.endif
	.if \wide
	lsr	x12, x16, #3
	.else
	ldrb	w12, [x11, #EXO_OPS_STACK_WORDS]
	.endif
	cbnz	w12, 3f
2:	adr	x9, hook
	GO_ON	EXO_STEP_NEXT
	/* The body expects its stack arguments at sp. The caller's area is whole pairs too. */
3:	add	x12, x12, #1
	bic	x12, x12, #1
5:	add	x13, x29, x12, lsl #3
	ldp	x14, x15, [x13]
	stp	x14, x15, [sp, #-16]!
	subs	x12, x12, #2
	b.ne	5b
	b	2b
4:	CPU_BLOCK
	ldr	x14, [x13, #EXO_CPU_INTERRUPT_STACK]
	ON_STACK x14, no_wrap
	b	1b
.endm

	WRAP	wrap, 0, 0
	WRAP	wrap_saving, 1, 0
	WRAP	wide_wrap, 0, 1
	WRAP	wide_wrap_saving, 1, 1

no_wrap:
	GO_ON	EXO_STEP_OTHER

hook:
	ldp	x10, x11, [x29, #EXO_FRAME_FP - EXO_FRAME_STEP]
	ENTER_STEP

STEP elapsed
	mrs	x3, cntvct_el0
	ldur	x12, [x29, #EXO_FRAME_FP - EXO_FRAME_TIME]
	sub	x3, x3, x12
	GO_ON	EXO_STEP_NEXT

/* The body's return has used up the caller's entry in the return predictor: put one back. */
.macro FINISH
	bl	1f
1:	mov	sp, x29
	ldp	x29, x30, [sp], #16
	ret
.endm

STEP finish
	FINISH

/* Leaves the task in x12, the CPU's block in x13 and the record in x14. */
.macro BEGIN_RECORD kind, size
	MASK
	CPU_BLOCK
	ldp	x14, x15, [x13, #EXO_CPU_HEAD]		/* head, room */
	subs	x15, x15, #\size
	b.mi	no_room
	str	x15, [x13, #EXO_CPU_ROOM]
	mov	w15, #EXO_BUSY_WRITING
	str	w15, [x13, #EXO_CPU_BUSY]
	ldr	w10, [x11, #EXO_OPS_TAG]
	.if \kind
	add	w10, w10, #\kind
	.endif
	ldr	x15, [x13, #EXO_CPU_PREEMPT]
	ldr	w15, [x12, x15]
	stp	w10, w15, [x14]
	ldp	x10, x11, [x13, #EXO_CPU_IDS]		/* the offsets of the ids and of comm */
	ldr	x10, [x12, x10]
	mrs	x15, cntvct_el0
	stp	x15, x10, [x14, #EXO_RECORD_TIME]
.endm

.macro END_RECORD size
	add	x14, x14, #\size
	stlr	x14, [x13]
	str	wzr, [x13, #EXO_CPU_BUSY]
	msr	daif, x16
.endm

.macro WORD_PAIR words, first, second
	.if \words > \second
	stp	x\first, x\second, [x14, #EXO_RECORD_WORDS + 8 * \first]
	.elseif \words > \first
	str	x\first, [x14, #EXO_RECORD_WORDS + 8 * \first]
	.endif
.endm

.macro RECORD name, kind, words
STEP \name
	BEGIN_RECORD \kind, (EXO_RECORD_WORDS + 8 * \words)
	add	x12, x12, x11
	ldp	x10, x11, [x12]
	stp	x10, x11, [x14, #EXO_RECORD_COMM]
	.if \kind == EXO_KIND_CALL
	add	x10, x29, #EXO_FRAME_FP
	ldp	x12, x11, [x29]
	.else
	mov	x10, sp
	mov	x12, x29
	mov	x11, x9
	.endif
	adr	x15, hook
1:	cmp	x11, x15
	b.eq	2f
	stp	x10, x11, [x14, #EXO_RECORD_SP]
	WORD_PAIR \words, 0, 1
	WORD_PAIR \words, 2, 3
	WORD_PAIR \words, 4, 5
	WORD_PAIR \words, 6, 7
	END_RECORD (EXO_RECORD_WORDS + 8 * \words)
	RESUME
	/* A tail call from a wrapped function: the real caller is in its frame. */
2:	ldp	x12, x11, [x12]
	b	1b
.endm

.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8
	RECORD	entry_resume_\n, EXO_KIND_ENTRY, \n
	RECORD	call_resume_\n, EXO_KIND_CALL, \n
.endr

STEP return_finish
	BEGIN_RECORD EXO_KIND_RETURN, EXO_RECORD_SHORT
	add	x10, x29, #EXO_FRAME_FP
	stp	x10, x0, [x14, #EXO_RECORD_SP]
	END_RECORD EXO_RECORD_SHORT
	FINISH

/* A recording step also holds all that its action needs. */
no_room:
	msr	daif, x16
STEP action
	mov	x12, sp
	sub	sp, sp, #EXO_LIVE_SIZE
	stp	x0, x1, [sp]
	stp	x2, x3, [sp, #16]
	stp	x4, x5, [sp, #32]
	stp	x6, x7, [sp, #48]
	stp	x8, x9, [sp, #EXO_LIVE_EXTRA]
	stp	x30, x29, [sp, #EXO_LIVE_RESUME]
	stp	x11, x12, [sp, #EXO_LIVE_OPS]
	mov	x0, sp
	mov	x1, x10
	bl	exo_action
	mov	x10, x0
	ldp	x0, x1, [sp]
	ldp	x2, x3, [sp, #16]
	ldp	x4, x5, [sp, #32]
	ldp	x6, x7, [sp, #48]
	ldp	x8, x9, [sp, #EXO_LIVE_EXTRA]
	ldr	x30, [sp, #EXO_LIVE_RESUME]
	ldr	x11, [sp, #EXO_LIVE_OPS]
	add	sp, sp, #EXO_LIVE_SIZE
	ENTER_STEP

FUNCTION exo_probe
	mov	x11, x0
	mov	x9, x30
	ldr	x10, [x11, #EXO_OPS_STEP]
	ENTER_STEP

FUNCTION exo_call_long
	stp	x29, x30, [sp, #-16]!
	mov	x29, sp
	mov	x17, x1
	mov	x16, x0
	ldr	x0, [x16, #96]
	str	x0, [sp, #-16]!
	ldp	x0, x1, [x16, #80]
	stp	x0, x1, [sp, #-16]!
	ldp	x0, x1, [x16, #64]
	stp	x0, x1, [sp, #-16]!
	ldp	x0, x1, [x16]
	ldp	x2, x3, [x16, #16]
	ldp	x4, x5, [x16, #32]
	ldp	x6, x7, [x16, #48]
	adr	x30, 1f
	ret	x17
1:	mov	sp, x29
	ldp	x29, x30, [sp], #16
	ret
