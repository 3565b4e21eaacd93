/* The registers that lead to a guest's kernel, from QEMU's monitor, which needs no stop for it. */
#pragma once

#include "vmm/machine/qemu/vcpus.h"

/* Fills one entry for each vCPU. On arm64, fails with ERROR_BUSY if none is seen in the kernel. */
int glance_take(const struct vcpus *vcpus, struct vcpu_registers *out);
