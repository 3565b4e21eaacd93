/*
 * From a site to its first step. Only %r10, %r11 and the flags are free. (%rsp) holds the address
 * behind the site and 8(%rsp) the caller's. A step gets the ops in %r11 and itself in %r10.
 */
#include "guest/common/asm.inc"
#include "guest/x86_64/branch.inc"

	RESIDENT_HEADER

.macro ENTER_OPS
	mov	EXO_OPS_STEP(%r11), %r10
	ENTER_STEP
.endm

lookup_stub:
	ENTER_FRAME
	mov	8(%rbp), %r11
	.rept	EXO_LOOKUP_TRIES
	mov	exo_resident + EXO_RESIDENT_TABLE_MASK(%rip), %r10d
	and	%r11d, %r10d
	add	exo_resident + EXO_RESIDENT_TABLE(%rip), %r10
1:	cmp	%r11, (%r10)
	jne	2f
	mov	8(%r10), %r11
	ENTER_OPS
2:	add	$16, %r10
	cmpq	$0, -16(%r10)
	jne	1b
	.endr
	pop	%rbp
/* No site has a literal here. */
literal_stub:
	RETURN

tracepoint_stub:
	endbr64
	mov	%rdi, %r11
	call	1f
	RETURN
1:	ENTER_FRAME
	ENTER_OPS

	RETPOLINE

return_stub:
	HOOK
