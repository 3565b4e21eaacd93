/*
 * The steps. Every register is live but the flags: %r11 holds the ops and %r10 the step. %rsp and
 * %rbp point at the stub's frame record: see branch.inc. At a return %rbp points at the wrap's, the
 * result is in %rdi and %rdx, and the other registers that a call may clobber are free.
 *
 * Kernel code is reached by `ret` alone: most of it has no landing pad for an indirect jump.
 */
#include "guest/common/asm.inc"
#include "guest/x86_64/branch.inc"

/* Makes the assembler leave four bytes for a fixup. */
#define LATER 0x7fffffff

	RUNTIME_HEADER 6

.macro STEP name
	.balign 16, 0xcc
\name:
	endbr64
.endm

.macro GO_ON which
	mov	\which(%r10), %r10
	ENTER_STEP
.endm

.macro RESUME
	pop	%rbp
	RETURN
.endm

.macro PER_CPU field, to
	mov	%gs:LATER, \to
	FIXUP	\field
.endm

.macro TASK_FIELD field, task, to, addend=0
	mov	LATER(\task), \to
	FIXUP	\field, \addend
.endm

.macro CPU_BLOCK
	PER_CPU	EXO_FIELD_CPU, %eax
	shl	$EXO_CPU_SHIFT, %eax
	add	exo_runtime + EXO_RUNTIME_CPUS(%rip), %rax
.endm

	RETPOLINE

STEP resume
	RESUME

STEP chain
	mov	EXO_OPS_CHAIN(%r11), %r10
	test	%r10, %r10
	jz	1f
	pop	%rbp
	call	2f
	int3
2:	mov	%r10, (%rsp)
	RETURN
1:	mov	EXO_OPS_CHAIN_JUMP(%r11), %r10
	jmp	jump

STEP redirect
	mov	EXO_OPS_REDIRECT(%r11), %r10
jump:
	test	%r10, %r10
	jz	1f
	mov	%r10, 8(%rbp)
1:	pop	%rbp
guest_func:
	RETURN

STEP count_resume
rejected:
	pushfq
	cli
	PER_CPU	EXO_FIELD_CPU, %r10d
	shl	$EXO_COUNTERS_SHIFT, %r10d
	add	EXO_OPS_COUNTERS(%r11), %r10
	incq	(%r10)
	popfq
	RESUME

STEP count
	push	%rax
	pushfq
	cli
	PER_CPU	EXO_FIELD_CPU, %eax
	shl	$EXO_COUNTERS_SHIFT, %eax
	add	EXO_OPS_COUNTERS(%r11), %rax
	add	EXO_STEP_LOW(%r10), %rax
	incq	(%rax)
	popfq
	pop	%rax
	GO_ON	EXO_STEP_NEXT

/* The value is in a register that was pushed just before. */
.macro COMPARE value
	sub	EXO_STEP_LOW(%r10), \value
	and	EXO_STEP_MASK(%r10), \value
	cmp	EXO_STEP_SPAN(%r10), \value
	pop	\value
.endm

.macro TEST value
	COMPARE	\value
	jbe	test_passed
	GO_ON	EXO_STEP_OTHER
.endm

.macro TEST_WORD n, register
STEP test_word_\n
	push	\register
	TEST	\register
STEP only_word_\n
	push	\register
	COMPARE	\register
	ja	rejected
	GO_ON	EXO_STEP_NEXT
.endm

	TEST_WORD 0, %rdi
	TEST_WORD 1, %rsi
	TEST_WORD 2, %rdx
	TEST_WORD 3, %rcx
	TEST_WORD 4, %r8
	TEST_WORD 5, %r9

.macro TASK_ID field
	push	%rax
	PER_CPU	EXO_FIELD_CURRENT, %rax
	TASK_FIELD \field, %rax, %eax
.endm

.macro TEST_TASK name, field
STEP test_\name
	TASK_ID	\field
	TEST	%rax
STEP only_\name
	TASK_ID	\field
	cmp	EXO_STEP_LOW(%r10), %rax
	pop	%rax
	jne	rejected
	GO_ON	EXO_STEP_NEXT
.endm

	TEST_TASK pid, EXO_FIELD_PID
	TEST_TASK tid, EXO_FIELD_TID

.macro TASK_WORD
	push	%rax
	PER_CPU	EXO_FIELD_CURRENT, %rax
	add	EXO_STEP_ACTION(%r10), %rax
	mov	(%rax), %rax
.endm

STEP test_in_task
	TASK_WORD
	TEST	%rax

STEP only_in_task
	TASK_WORD
	COMPARE	%rax
	ja	rejected
	GO_ON	EXO_STEP_NEXT

STEP test_cpu
	push	%rax
	PER_CPU	EXO_FIELD_CPU, %eax
	TEST	%rax

STEP test_tree
	push	%rax
	PER_CPU	EXO_FIELD_CURRENT, %rax
	shr	$EXO_TREE_SHIFT, %rax
	and	$EXO_TREE_MASK, %eax
	add	exo_runtime + EXO_RUNTIME_TREE(%rip), %rax
	cmpl	$0, (%rax)
	pop	%rax
	jne	test_passed
	GO_ON	EXO_STEP_OTHER

test_passed:
	GO_ON	EXO_STEP_NEXT

/* Goes on if %rsp is in the upper half of the stack at %rax. */
.macro ON_STACK otherwise
	neg	%rax
	add	%rsp, %rax
	sub	exo_runtime + EXO_RUNTIME_STACK_SPAN(%rip), %rax
	cmp	exo_runtime + EXO_RUNTIME_STACK_SPAN(%rip), %rax
	jae	\otherwise
.endm

/* After ON_STACK: puts in %rax how many words a wide wrap has to copy, or -1 if it must not. */
measure_caller:
	.irp register, %rdi, %rsi, %rdx, %rcx, %r8, %r9, %r10, %r11
	push	\register
	.endr
	mov	%rbp, %rdi
	lea	8 * 9(%rsp), %rsi
	sub	%rax, %rsi				/* the middle of the stack */
	mov	EXO_STEP_MASK(%r10), %rdx
	call	exo_measure_caller
	.irp register, %r11, %r10, %r9, %r8, %rcx, %rdx, %rsi, %rdi
	pop	\register
	.endr
	RETURN

/*
 * The site's return slot takes the saved %rbp, whose own slot takes the ops. Below the wrap's frame
 * follows a new record like the stub's, of a call from the hook.
 */
.macro WRAP name, saving, wide
STEP \name
	push	%rax
	PER_CPU	EXO_FIELD_CURRENT, %rax
	TASK_FIELD EXO_FIELD_STACK, %rax, %rax
	ON_STACK 4f
1:	.if \wide
	call	measure_caller
	test	%rax, %rax
	js	no_wrap
	push	%rax
	mov	8(%rsp), %rax
	popq	(%rsp)					/* the count waits in the step's slot */
	.else
	pop	%rax
	pushq	EXO_STEP_LOW(%r10)
	.endif
	.if \saving
	sub	$EXO_FRAME_SAVING - EXO_FRAME_PLAIN, %rsp
	mov	%rdi, (%rsp)
	mov	%rsi, 8(%rsp)
	mov	%rdx, 16(%rsp)
	mov	%rcx, 24(%rsp)
	mov	%r8, 32(%rsp)
	mov	%r9, 40(%rsp)
	push	%rax
	rdtsc
	mov	%eax, 8 + EXO_FRAME_SAVING - EXO_FRAME_TIME(%rsp)
	mov	%edx, 12 + EXO_FRAME_SAVING - EXO_FRAME_TIME(%rsp)
	pop	%rax
	mov	16(%rsp), %rdx
	.endif
	.if \wide
	push	%rax
	mov	-8(%rbp), %rax
	pushq	EXO_STEP_LOW(%r10)
	popq	-8(%rbp)
	test	%eax, %eax
	jnz	5f
	pop	%rax
	.else
	cmpb	$0, EXO_OPS_STACK_WORDS(%r11)
	jne	3f
	.endif
2:	pushq	exo_runtime + EXO_RUNTIME_HOOK(%rip)
	pushq	8(%rbp)					/* the address behind the site */
	add	$8, %rbp
	pushq	-8(%rbp)
	popq	(%rbp)
	mov	%r11, EXO_FRAME_FP - EXO_FRAME_OPS(%rbp)
	ENTER_FRAME
	GO_ON	EXO_STEP_NEXT
	/* The body expects its stack arguments above its return address. */
3:	.if !\wide
	push	%rax
	movzbl	EXO_OPS_STACK_WORDS(%r11), %eax
	.endif
5:	pushq	(%rsp)
	pushq	16(%rbp, %rax, 8)
	popq	8(%rsp)					/* beneath the saved %rax */
	dec	%eax
	jnz	5b
	pop	%rax
	jmp	2b
4:	CPU_BLOCK
	mov	EXO_CPU_INTERRUPT_STACK(%rax), %rax
	ON_STACK no_wrap
	jmp	1b
.endm

	WRAP	wrap, 0, 0
	WRAP	wrap_saving, 1, 0
	WRAP	wide_wrap, 0, 1
	WRAP	wide_wrap_saving, 1, 1

no_wrap:
	pop	%rax
	GO_ON	EXO_STEP_OTHER

hook:
	HOOK

STEP elapsed
	mov	%rdx, %rsi
	rdtsc
	shl	$32, %rdx
	lea	(%rax, %rdx), %rcx
	sub	EXO_FRAME_FP - EXO_FRAME_TIME(%rbp), %rcx
	mov	%rsi, %rdx
	GO_ON	EXO_STEP_NEXT

/* The body's return has used up the caller's entry in the return predictor: put one back. */
.macro FINISH
	mov	%rdi, %rax
	call	1f
	int3
1:	leave
	RETURN
.endm

STEP finish
	FINISH

/* Leaves the CPU's block in %r11, the record in %r10 and the task in %rdx. */
.macro BEGIN_RECORD kind, size, words
	pushfq
	cli
	push	%rax
	CPU_BLOCK
	btsl	$0, EXO_CPU_BUSY(%rax)			/* only an NMI finds it set */
	jc	nested
	subq	$\size, EXO_CPU_ROOM(%rax)
	js	no_room
	mov	EXO_CPU_HEAD(%rax), %r10
	.set	.Lword, 0
	.irp register, %rdi, %rsi, %rdx, %rcx, %r8, %r9
	.if .Lword < \words
	mov	\register, EXO_RECORD_WORDS + 8 * .Lword(%r10)
	.endif
	.set	.Lword, .Lword + 1
	.endr
	push	%rdx
	mov	EXO_OPS_TAG(%r11), %edx
	.if \kind
	add	$\kind, %edx
	.endif
	mov	%edx, (%r10)
	mov	%rax, %r11
	rdtsc
	mov	%eax, EXO_RECORD_TIME(%r10)
	mov	%edx, EXO_RECORD_TIME + 4(%r10)
	PER_CPU	EXO_FIELD_PREEMPT, %eax
	mov	%eax, EXO_RECORD_PREEMPT(%r10)
	PER_CPU	EXO_FIELD_CURRENT, %rdx
	TASK_FIELD EXO_FIELD_TID, %rdx, %rax
	mov	%rax, EXO_RECORD_IDS(%r10)
.endm

.macro END_RECORD size
	addq	$\size, EXO_CPU_HEAD(%r11)
	movl	$0, EXO_CPU_BUSY(%r11)
	pop	%rdx
	pop	%rax
	popfq
.endm

.macro RECORD name, kind, words
STEP \name
	BEGIN_RECORD \kind, (EXO_RECORD_WORDS + 8 * \words), \words
	TASK_FIELD EXO_FIELD_COMM, %rdx, %rax
	mov	%rax, EXO_RECORD_COMM(%r10)
	TASK_FIELD EXO_FIELD_COMM, %rdx, %rax, 8
	mov	%rax, EXO_RECORD_COMM + 8(%r10)
	.if \kind == EXO_KIND_CALL
	mov	(%rbp), %rdx
	add	$EXO_FRAME_FP, %rdx
	.else
	lea	24(%rbp), %rdx				/* past the record and the caller */
	.endif
	mov	%rdx, EXO_RECORD_SP(%r10)
	mov	-8(%rdx), %rax
	cmp	exo_runtime + EXO_RUNTIME_HOOK(%rip), %rax
	je	2f
1:	mov	%rax, EXO_RECORD_VALUE(%r10)
	END_RECORD (EXO_RECORD_WORDS + 8 * \words)
	RESUME
	/* A tail call from a wrapped function: the real caller is in its frame. */
2:	mov	(%rbp), %rdx
3:	mov	8(%rdx), %rax
	mov	(%rdx), %rdx
	cmp	exo_runtime + EXO_RUNTIME_HOOK(%rip), %rax
	je	3b
	jmp	1b
.endm

.irp n, 0, 1, 2, 3, 4, 5, 6
	RECORD	entry_resume_\n, EXO_KIND_ENTRY, \n
	RECORD	call_resume_\n, EXO_KIND_CALL, \n
.endr

STEP return_finish
	BEGIN_RECORD EXO_KIND_RETURN, EXO_RECORD_SHORT, 0
	lea	EXO_FRAME_FP(%rbp), %rax
	mov	%rax, EXO_RECORD_SP(%r10)
	mov	%rdi, EXO_RECORD_VALUE(%r10)
	END_RECORD EXO_RECORD_SHORT
	FINISH

/* A recording step also holds all that its action needs. */
no_room:
	movl	$0, EXO_CPU_BUSY(%rax)
nested:
	pop	%rax
	popfq
	jmp	action

STEP action
	cmp	%rsp, %rbp
	je	1f
	mov	%rbp, (%rsp)				/* a return has no record at %rsp */
1:	sub	$EXO_LIVE_SIZE, %rsp
	.set	.Lword, 0
	.irp register, %rdi, %rsi, %rdx, %rcx, %r8, %r9
	mov	\register, 8 * .Lword(%rsp)
	.set	.Lword, .Lword + 1
	.endr
	mov	%rax, EXO_LIVE_EXTRA(%rsp)
	mov	%r11, EXO_LIVE_OPS(%rsp)
	lea	EXO_LIVE_SIZE + 24(%rsp), %rax
	mov	%rax, EXO_LIVE_SP(%rsp)
	mov	-8(%rax), %rdx
	mov	%rdx, EXO_LIVE_CALLER(%rsp)
	mov	-16(%rax), %rdx
	mov	%rdx, EXO_LIVE_RESUME(%rsp)
	mov	-24(%rax), %rdx
	mov	%rdx, EXO_LIVE_FP(%rsp)
	mov	%rsp, %rdi
	mov	%r10, %rsi
	call	exo_action
	mov	%rax, %r10
	mov	EXO_LIVE_RESUME(%rsp), %rax
	mov	%rax, EXO_LIVE_SIZE + 8(%rsp)
	.set	.Lword, 0
	.irp register, %rdi, %rsi, %rdx, %rcx, %r8, %r9
	mov	8 * .Lword(%rsp), \register
	.set	.Lword, .Lword + 1
	.endr
	mov	EXO_LIVE_EXTRA(%rsp), %rax
	mov	EXO_LIVE_OPS(%rsp), %r11
	add	$EXO_LIVE_SIZE, %rsp
	ENTER_STEP

FUNCTION exo_probe
	mov	%rdi, %r11
	call	1f
	RETURN
1:	ENTER_FRAME
	mov	EXO_OPS_STEP(%r11), %r10
	ENTER_STEP

FUNCTION exo_call_long
	ENTER_FRAME
	mov	%rdi, %r10
	mov	%rsi, %r11
	.irp n, 12, 11, 10, 9, 8, 7, 6
	pushq	8 * \n(%r10)
	.endr
	.set	.Lword, 0
	.irp register, %rdi, %rsi, %rdx, %rcx, %r8, %r9
	mov	8 * .Lword(%r10), \register
	.set	.Lword, .Lword + 1
	.endr
	call	1f
	leave
	RETURN
1:	call	2f
	int3
2:	mov	%r11, (%rsp)
	RETURN
