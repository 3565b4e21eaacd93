/* The registers that lead to a guest's kernel, from QEMU's monitor, which needs no stop for it. */
#pragma once

#include "vmm/machine/qemu/vcpus.h"

/* Of the first `count` vCPUs. On arm64, fails with ERROR_BUSY if none is seen in the kernel. */
int glance_take(struct vcpus *vcpus, unsigned int count, struct vcpu_registers *out);

/* As the vCPU would at this moment. 0 if it cannot. */
gpa_t glance_translate(const struct vcpus *vcpus, unsigned int cpu, gva_t address);

/* As machine_peek(). */
int glance_where(struct vcpus *vcpus, unsigned int cpu, struct vcpu_registers *out);

/* Is a paused x86-64 guest, whose first vCPU has these registers, in its firmware or a loader? */
bool glance_is_booting(struct vcpus *vcpus, const struct vcpu_registers *first);

/* What the monitor shows of one vCPU. With `hide_registers`, that is all there is, in a pause too.
 */
int glance_at(struct vcpus *vcpus, unsigned int cpu, struct vcpu_registers *out);
