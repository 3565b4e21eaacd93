/*
 * How guest code calls the host. A doorbell carries one number, its line (the guest's own number
 * for the calling CPU). All else lies in guest memory, so the host needs no register.
 */
#pragma once

#define EXO_DOORBELL_MAILBOX                                                \
	0 /* the line's 32-bit word in a page changes, which the host polls \
	   */
#define EXO_DOORBELL_NATIVE 1 /* hvc, ecall or out, as below */
#define EXO_DOORBELL_STORE 2 /* a 32-bit store of the line to an unplugged page */

#define EXO_MAX_CPUS 1024

#define EXO_HVC_FUNCTION 0xc3000000 /* arm64: hvc #0 with w0 = this + line */
#define EXO_SBI_EXTENSION 0x0845584f /* riscv64: ecall with a7 = this, a6 = 0, a0 = line */
#define EXO_DOORBELL_PORT 0x0e70 /* x86-64: outl of the line */
