/*
 * QEMU writes the registers that it has shown back to KVM when their vCPU next runs. On x86-64 that
 * erases an INIT which another vCPU has sent meanwhile, and the vCPU never starts: the firmware
 * waits for it for ever, and Linux goes on without it. So on such a machine, no vCPU but the first
 * is asked unless its kernel has it online. One that is must run before it can wait for an INIT.
 */
#pragma once

#include "vmm/linux/memory.h"

enum vcpu_answer {
	VCPU_FAILED = -1,
	VCPU_ASKED,
	VCPU_OFFLINE, /* it runs none of the kernel's code */
	VCPU_CHANGING, /* on its way up or down, it may run any */
};

/* With the machine paused. A vCPU that is not asked has zeros for its registers. */
enum vcpu_answer vcpu_ask(const struct kernel *kernel, unsigned int vcpu,
			  struct vcpu_registers *out);
