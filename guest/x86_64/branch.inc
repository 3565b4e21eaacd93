/*
 * Our only returns and indirect jumps. The host makes each what the guest's own code uses against
 * Spectre: see vmm/probe/runtime/branches.c.
 *
 * From an entry stub on, %rbp points at a frame record, since the guest's unwinders have nothing
 * else to go by in our code. On the way into a function, that record lies at %rsp: the function's
 * %rbp, the address behind the site, and above them the caller's address.
 */

/* Has room for a jump to the kernel's return thunk. */
.macro RETURN
	FIXUP	EXO_FIXUP_RETURN
	ret
	.fill	4, 1, 0xcc
.endm

/* Goes to the step in %r10. A kernel that guards no branch gets `jmp *(%r10)` in its place. */
.macro ENTER_STEP
	FIXUP	EXO_FIXUP_DISPATCH
	call	retpoline
	int3
.endm

/* The return is predicted to go to the int3 behind the call. No register is free for the target. */
.macro RETPOLINE
retpoline:
	pushq	EXO_STEP_CODE(%r10)
	popq	(%rsp)
	RETURN
.endm

.macro ENTER_FRAME
	push	%rbp
	mov	%rsp, %rbp
.endm

/* An action takes three words at %rsp for a frame record and a caller, so they must be ours. */
.macro HOOK
	sub	$24, %rsp
	mov	%rax, %rdi
	mov	EXO_FRAME_FP - EXO_FRAME_OPS(%rbp), %r11
	mov	EXO_FRAME_FP - EXO_FRAME_STEP(%rbp), %r10
	ENTER_STEP
.endm
