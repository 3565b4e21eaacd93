/* The 64-bit registers of a stopped vCPU, one ioctl each, as arm64 and riscv64 have them. */
#pragma once

#include "vmm/machine/kvm/vm.h"

int vcpu_get_register(const struct vcpu *vcpu, uint64_t id, uint64_t *value);
int vcpu_set_register(const struct vcpu *vcpu, uint64_t id, uint64_t value);

struct vcpu_register {
	uint64_t id;
	uint64_t *value;
};

int vcpu_get_registers(const struct vcpu *vcpu, const struct vcpu_register *wanted, size_t count);
