/* KVM's numbers for a vCPU's registers. */
#pragma once

#include <linux/kvm.h>
#include <stddef.h>

#define RISCV_REGISTER(group, index) (KVM_REG_RISCV | KVM_REG_SIZE_U64 | (group) | (index))
#define TIMER_REGISTER(name) RISCV_REGISTER(KVM_REG_RISCV_TIMER, KVM_REG_RISCV_TIMER_REG(name))
#define CORE_REGISTER(name) RISCV_REGISTER(KVM_REG_RISCV_CORE, KVM_REG_RISCV_CORE_REG(name))
#define CSR(name) RISCV_REGISTER(KVM_REG_RISCV_CSR, KVM_REG_RISCV_CSR_REG(name))
