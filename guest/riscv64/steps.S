/*
 * The steps. Live throughout: a0-a7, s0-s11, gp, tp, ra (the caller's return address), t0 (the
 * address behind the site), t1 (the ops) and t2 (the step). t3-t6 are free. At a return only a0,
 * a1, s0-s11, gp and tp are the kernel's.
 */
#include "guest/common/asm.inc"

#define SSTATUS_SIE 2

	RUNTIME_HEADER 8

.macro ENTER_STEP
	ld	t3, EXO_STEP_CODE(t2)
	jr	t3
.endm

.macro GO_ON which
	ld	t2, \which(t2)
	ENTER_STEP
.endm

.macro CPU_NUMBER to
	FIXUP	EXO_FIELD_CPU
	lw	\to, 0(tp)
.endm

.macro MASK
	csrrci	t6, sstatus, SSTATUS_SIE
.endm

/* The other bits that this sets have not changed meanwhile. */
.macro UNMASK
	csrs	sstatus, t6
.endm

/* Into t3, by way of t4. */
.macro CPU_BLOCK
	CPU_NUMBER t3
	slli	t3, t3, EXO_CPU_SHIFT
	ld	t4, exo_runtime + EXO_RUNTIME_CPUS
	add	t3, t3, t4
.endm

.macro TASK_FIELD load, field
	ld	t3, exo_runtime + EXO_RUNTIME_FIELDS + 8 * \field
	add	t3, t3, tp
	\load	t3, 0(t3)
.endm

resume:
	jr	t0

/* Past its test, ftrace_caller still keeps t1 as the direct call to make afterwards. */
chain:
	ld	t3, EXO_OPS_CHAIN(t1)
	beqz	t3, resume
	li	t1, 0
	jr	t3

redirect:
	ld	t3, EXO_OPS_REDIRECT(t1)
	beqz	t3, resume
	jr	t3

/* ftrace_caller takes our ops for the guest's: pass the call on. */
guest_func:
	ld	a2, EXO_OPS_GUEST_OPS(a2)
	ld	t1, 0(a2)
	jr	t1

/* The counter of CPU 0 is in t4. */
.macro INCREMENT
	MASK
	CPU_NUMBER t3
	slli	t3, t3, EXO_COUNTERS_SHIFT
	add	t4, t4, t3
	ld	t3, 0(t4)
	addi	t3, t3, 1
	sd	t3, 0(t4)
	UNMASK
.endm

count_resume:
	ld	t4, EXO_OPS_COUNTERS(t1)
	INCREMENT
	jr	t0

count:
	ld	t4, EXO_OPS_COUNTERS(t1)
	ld	t3, EXO_STEP_LOW(t2)
	add	t4, t4, t3
	INCREMENT
	GO_ON	EXO_STEP_NEXT

/* Leaves the masked difference in t3 and the span in t4. */
.macro MEASURE value
	ld	t4, EXO_STEP_LOW(t2)
	sub	t3, \value, t4
	ld	t4, EXO_STEP_MASK(t2)
	and	t3, t3, t4
	ld	t4, EXO_STEP_SPAN(t2)
.endm

.macro TEST value
	MEASURE	\value
	bleu	t3, t4, test_passed
	GO_ON	EXO_STEP_OTHER
.endm

.irp n, 0, 1, 2, 3, 4, 5, 6, 7
test_word_\n:
	TEST	a\n
only_word_\n:
	MEASURE	a\n
	bgtu	t3, t4, count_resume
	GO_ON	EXO_STEP_NEXT
.endr

.macro ONLY_TASK name, field
\name:
	TASK_FIELD lwu, \field
	ld	t4, EXO_STEP_LOW(t2)
	bne	t3, t4, count_resume
	GO_ON	EXO_STEP_NEXT
.endm

	ONLY_TASK only_pid, EXO_FIELD_PID
	ONLY_TASK only_tid, EXO_FIELD_TID

test_pid:
	TASK_FIELD lwu, EXO_FIELD_PID
	TEST	t3

test_tid:
	TASK_FIELD lwu, EXO_FIELD_TID
	TEST	t3

.macro TASK_WORD
	ld	t3, EXO_STEP_ACTION(t2)
	add	t3, t3, tp
	ld	t3, 0(t3)
.endm

test_in_task:
	TASK_WORD
	TEST	t3

only_in_task:
	TASK_WORD
	MEASURE	t3
	bgtu	t3, t4, count_resume
	GO_ON	EXO_STEP_NEXT

test_cpu:
	CPU_NUMBER t3
	TEST	t3

test_tree:
	srli	t3, tp, EXO_TREE_SHIFT
	li	t4, EXO_TREE_MASK
	and	t3, t3, t4
	ld	t4, exo_runtime + EXO_RUNTIME_TREE
	add	t3, t3, t4
	lw	t3, 0(t3)
	bnez	t3, test_passed
	GO_ON	EXO_STEP_OTHER

test_passed:
	GO_ON	EXO_STEP_NEXT

/* Goes on if sp is in the upper half of the stack at t3, whose half size is in t5. */
.macro ON_STACK otherwise
	sub	t3, sp, t3
	sub	t3, t3, t5
	bgeu	t3, t5, \otherwise
.endm

/*
 * After ON_STACK: puts in t6 how many bytes the caller's frame has, or else all that lies below the
 * top of the stack. Goes on if a copy of them still lies in the upper half.
 */
.macro MEASURE_CALLER otherwise
	ld	t6, EXO_STEP_MASK(t2)
	or	t6, t6, s0
	sub	t6, t6, sp
	sub	t4, t5, t3
	bleu	t6, t4, 6f
	mv	t6, t4
6:	bgtu	t6, t3, \otherwise
	srli	t5, t5, EXO_COPY_SHIFT
	bgtu	t6, t5, \otherwise
.endm

.macro WRAP name, size, wide
\name:
	TASK_FIELD ld, EXO_FIELD_STACK
	ld	t5, exo_runtime + EXO_RUNTIME_STACK_SPAN
	ON_STACK 4f
1:	.if \wide
	MEASURE_CALLER no_wrap
	.endif
	addi	sp, sp, -\size
	sd	ra, \size - EXO_FRAME_CALLER(sp)
	sd	s0, \size - EXO_FRAME_FP(sp)
	addi	s0, sp, \size
	sd	t1, -EXO_FRAME_OPS(s0)
	ld	t3, EXO_STEP_LOW(t2)
	sd	t3, -EXO_FRAME_STEP(s0)
	.if \size == EXO_FRAME_SAVING
	rdtime	t3
	sd	t3, -EXO_FRAME_TIME(s0)
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	sd	a\n, 8 * \n(sp)
	.endr
	.endif
	.if \wide
	srli	t3, t6, 3
	.else
	lbu	t3, EXO_OPS_STACK_WORDS(t1)
	.endif
	bnez	t3, 3f
2:	lla	ra, hook
	GO_ON	EXO_STEP_NEXT
	/* The body expects its stack arguments at sp. The caller's area is whole pairs too. */
3:	addi	t3, t3, 1
	andi	t3, t3, -2
	slli	t3, t3, 3
	sub	sp, sp, t3
5:	addi	t3, t3, -8
	add	t4, s0, t3
	ld	t5, 0(t4)
	add	t4, sp, t3
	sd	t5, 0(t4)
	bnez	t3, 5b
	j	2b
4:	CPU_BLOCK
	ld	t3, EXO_CPU_INTERRUPT_STACK(t3)
	ON_STACK no_wrap
	j	1b
.endm

	WRAP	wrap, EXO_FRAME_PLAIN, 0
	WRAP	wrap_saving, EXO_FRAME_SAVING, 0
	WRAP	wide_wrap, EXO_FRAME_PLAIN, 1
	WRAP	wide_wrap_saving, EXO_FRAME_SAVING, 1

no_wrap:
	GO_ON	EXO_STEP_OTHER

hook:
	ld	t1, -EXO_FRAME_OPS(s0)
	ld	t2, -EXO_FRAME_STEP(s0)
	ENTER_STEP

elapsed:
	rdtime	a3
	ld	t3, -EXO_FRAME_TIME(s0)
	sub	a3, a3, t3
	GO_ON	EXO_STEP_NEXT

/* sp moves last, since an interrupt would overwrite the frame. */
.macro FINISH
	mv	t3, s0
	ld	ra, -EXO_FRAME_CALLER(t3)
	ld	s0, -EXO_FRAME_FP(t3)
	mv	sp, t3
	ret
.endm

finish:
	FINISH

/* Leaves the CPU's block in t3 and the record in t4. */
.macro BEGIN_RECORD kind, size
	MASK
	CPU_BLOCK
	ld	t5, EXO_CPU_ROOM(t3)
	addi	t5, t5, -\size
	bgez	t5, 9f
	j	no_room
9:	sd	t5, EXO_CPU_ROOM(t3)
	li	t5, EXO_BUSY_WRITING
	sw	t5, EXO_CPU_BUSY(t3)
	ld	t4, EXO_CPU_HEAD(t3)
	lw	t5, EXO_OPS_TAG(t1)
	.if \kind
	addi	t5, t5, \kind
	.endif
	sw	t5, 0(t4)
	FIXUP	EXO_FIELD_PREEMPT
	lw	t5, 0(tp)
	sw	t5, EXO_RECORD_PREEMPT(t4)
	rdtime	t5
	sd	t5, EXO_RECORD_TIME(t4)
	ld	t1, EXO_CPU_IDS(t3)
	add	t1, t1, tp
	lw	t5, 0(t1)
	sw	t5, EXO_RECORD_IDS(t4)
	lw	t5, 4(t1)
	sw	t5, EXO_RECORD_IDS + 4(t4)
.endm

.macro END_RECORD size
	addi	t4, t4, \size
	fence	w, w
	sd	t4, EXO_CPU_HEAD(t3)
	sw	zero, EXO_CPU_BUSY(t3)
	UNMASK
.endm

.macro RECORD name, kind, words
\name:
	BEGIN_RECORD \kind, (EXO_RECORD_WORDS + 8 * \words)
	ld	t1, EXO_CPU_COMM(t3)
	add	t1, t1, tp
	ld	t5, 0(t1)
	sd	t5, EXO_RECORD_COMM(t4)
	ld	t5, 8(t1)
	sd	t5, EXO_RECORD_COMM + 8(t4)
	.if \kind == EXO_KIND_CALL
	sd	s0, EXO_RECORD_SP(t4)
	ld	t1, -EXO_FRAME_CALLER(s0)
	sd	t1, EXO_RECORD_VALUE(t4)
	mv	t5, ra
	beq	t1, t5, 2f
	.else
	sd	sp, EXO_RECORD_SP(t4)
	sd	ra, EXO_RECORD_VALUE(t4)
	ld	t5, EXO_CPU_HOOK(t3)
	beq	ra, t5, 2f
	.endif
1:	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	.if \n < \words
	sd	a\n, EXO_RECORD_WORDS + 8 * \n(t4)
	.endif
	.endr
	END_RECORD (EXO_RECORD_WORDS + 8 * \words)
	jr	t0
	/* A tail call from a wrapped function: the real caller is in its frame. */
2:	mv	t2, s0
3:	ld	t1, -EXO_FRAME_CALLER(t2)
	ld	t2, -EXO_FRAME_FP(t2)
	beq	t1, t5, 3b
	sd	t1, EXO_RECORD_VALUE(t4)
	j	1b
.endm

.irp count, 0, 1, 2, 3, 4, 5, 6, 7, 8
	RECORD	entry_resume_\count, EXO_KIND_ENTRY, \count
	RECORD	call_resume_\count, EXO_KIND_CALL, \count
.endr

return_finish:
	BEGIN_RECORD EXO_KIND_RETURN, EXO_RECORD_SHORT
	sd	s0, EXO_RECORD_SP(t4)
	sd	a0, EXO_RECORD_VALUE(t4)
	END_RECORD EXO_RECORD_SHORT
	FINISH

/* A recording step also holds all that its action needs. */
no_room:
	UNMASK
action:
	mv	t3, sp
	addi	sp, sp, -EXO_LIVE_SIZE
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	sd	a\n, 8 * \n(sp)
	.endr
	sd	ra, EXO_LIVE_CALLER(sp)
	sd	t0, EXO_LIVE_RESUME(sp)
	sd	s0, EXO_LIVE_FP(sp)
	sd	t1, EXO_LIVE_OPS(sp)
	sd	t3, EXO_LIVE_SP(sp)
	mv	a0, sp
	mv	a1, t2
	jal	exo_action
	mv	t2, a0
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	ld	a\n, 8 * \n(sp)
	.endr
	ld	ra, EXO_LIVE_CALLER(sp)
	ld	t0, EXO_LIVE_RESUME(sp)
	ld	t1, EXO_LIVE_OPS(sp)
	addi	sp, sp, EXO_LIVE_SIZE
	ENTER_STEP

FUNCTION exo_probe
	mv	t1, a0
	mv	t0, ra
	ld	t2, EXO_OPS_STEP(t1)
	ENTER_STEP

FUNCTION exo_call_long
	addi	sp, sp, -64
	sd	ra, 56(sp)
	sd	s0, 48(sp)
	addi	s0, sp, 64
	mv	t3, a1
	mv	t4, a0
	.irp n, 0, 1, 2, 3, 4
	ld	t5, 64 + 8 * \n(t4)
	sd	t5, 8 * \n(sp)
	.endr
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	ld	a\n, 8 * \n(t4)
	.endr
	jalr	t3
	ld	ra, 56(sp)
	ld	s0, 48(sp)
	addi	sp, sp, 64
	ret
