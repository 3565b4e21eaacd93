/* A vCPU's features and registers. */
#pragma once

#include "vmm/machine/kvm/vm.h"

/* Leaves every vCPU as firmware would, with all but the first waiting to be started. */
int cpus_set_up(const struct vm *vm);

/* Needs a stopped vCPU. */
int cpu_registers(const struct vcpu *vcpu, struct vcpu_registers *out);
