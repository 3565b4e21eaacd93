/*
 * From a site to its first step. Live: x0-x8 and x18-x29; x9 holds the caller's return address and
 * x30 the address behind the site. A step gets the ops in x11 and itself in x10.
 */
#include "guest/common/asm.inc"

	RESIDENT_HEADER

.macro ENTER_STEP
	ldr	x17, [x10, #EXO_STEP_CODE]
	br	x17
.endm

/* Each stub begins with a landing pad, which a direct branch from a site may skip. */
lookup_stub:
	bti	c
	.rept	EXO_LOOKUP_TRIES
	ldr	x13, exo_resident + EXO_RESIDENT_TABLE_MASK
	ldr	x12, exo_resident + EXO_RESIDENT_TABLE
	and	x13, x13, x30
	add	x12, x12, x13
1:	ldp	x13, x11, [x12], #16
	cmp	x13, x30
	b.ne	2f
	ldr	x10, [x11, #EXO_OPS_STEP]
	ENTER_STEP
2:	cbnz	x13, 1b
	.endr
not_ours:
	mov	x17, x30
	mov	x30, x9
	ret	x17

/* A task that was preempted here may find that the literal is the guest's again. */
literal_stub:
	bti	c
	bic	x11, x30, #7
	ldur	x11, [x11, #-16]
	ldp	x13, x10, [x11, #EXO_OPS_RESUME]
	cmp	x13, x30
	b.ne	not_ours
	ENTER_STEP

tracepoint_stub:
	bti	c
	mov	x11, x0
	mov	x9, x30
	ldr	x10, [x11, #EXO_OPS_STEP]
	ENTER_STEP
