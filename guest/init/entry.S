/* _start and system_call(), which takes the call's number as its seventh argument. */
	.text
	.globl	_start, system_call

#if defined(__x86_64__)
_start:
	mov	%rsp, %rdi
	call	init_main
system_call:
	mov	8(%rsp), %rax
	mov	%rcx, %r10
	syscall
	ret

#elif defined(__aarch64__)
_start:
	mov	x0, sp
	bl	init_main
system_call:
	mov	x8, x6
	svc	#0
	ret

#else
_start:
	mv	a0, sp
	call	init_main
system_call:
	mv	a7, a6
	ecall
	ret
#endif
