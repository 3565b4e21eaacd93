#include "guest/common/asm.inc"
#include "guest/x86_64/branch.inc"

	.text
FUNCTION exo_call
	call	1f
	int3
1:	mov	%r8, (%rsp)
/* Our C code returns through this, by -mfunction-return=thunk-extern. */
	.globl	__x86_return_thunk, exo_return
	.hidden	__x86_return_thunk, exo_return
__x86_return_thunk:
exo_return:
	RETURN
