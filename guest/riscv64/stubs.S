/*
 * From a site to its first step. Live: a0-a7, s0-s11, ra, gp and tp; t0 holds the address behind
 * the site. A step gets the ops in t1 and itself in t2.
 */
#include "guest/common/asm.inc"

	RESIDENT_HEADER

.macro ENTER_OPS
	ld	t2, EXO_OPS_STEP(t1)
	ld	t3, EXO_STEP_CODE(t2)
	jr	t3
.endm

/* Right behind the header, so that one instruction finds that. */
	.section .header, "a"
lookup_stub:
	auipc	t4, 0
	.rept	EXO_LOOKUP_TRIES
	ld	t3, EXO_RESIDENT_TABLE_MASK - EXO_RESIDENT_SIZE(t4)
	ld	t2, EXO_RESIDENT_TABLE - EXO_RESIDENT_SIZE(t4)
	and	t3, t3, t0
	add	t2, t2, t3
1:	ld	t3, 0(t2)
	bne	t3, t0, 2f
	ld	t1, 8(t2)
	ENTER_OPS
2:	addi	t2, t2, 16
	bnez	t3, 1b
	.endr
not_ours:
	jr	t0

/* Reached as the direct call of our ops. By now the literal may be the guest's again. */
literal_stub:
	ld	t1, -16(t0)
	ld	t3, EXO_OPS_RESUME(t1)
	bne	t3, t0, not_ours
	ENTER_OPS

tracepoint_stub:
	mv	t1, a0
	mv	t0, ra
	ENTER_OPS
