/* The registers that lead to a guest's kernel, from QEMU's monitor, which needs no stop for it. */
#pragma once

#include "vmm/machine/qemu/vcpus.h"

/* Fills one entry for each vCPU. On arm64, fails with ERROR_BUSY if none is seen in the kernel. */
int glance_take(struct vcpus *vcpus, struct vcpu_registers *out);

/* What the monitor shows of one vCPU. With `hide_registers`, that is all there is, in a pause too.
 */
int glance_at(struct vcpus *vcpus, unsigned int cpu, struct vcpu_registers *out);
