/*
 * QEMU writes the registers that it has shown back to KVM when their vCPU next runs. On x86-64 that
 * erases an INIT which another vCPU has sent meanwhile, and the vCPU never starts: the firmware
 * waits for it for ever, and Linux goes on without it. So on such a machine, only the first vCPU is
 * asked until the kernel has started the others.
 */
#pragma once

#include "vmm/linux/memory.h"

/* Always true where asking does no harm. */
bool bringup_is_over(const struct kernel *kernel);

/*
 * With the machine paused: how many vCPUs to ask, from the first on. The others have not started.
 * Fails with ERROR_BUSY while they are being started.
 */
int bringup_vcpus_to_ask(const struct kernel *kernel);

int bringup_fail_busy(void);
