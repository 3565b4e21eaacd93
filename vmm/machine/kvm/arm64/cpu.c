#include "vmm/machine/kvm/cpu.h"

#include "vmm/base/util.h"
#include "vmm/machine/kvm/arm64/register_ids.h"
#include "vmm/machine/kvm/ioctl.h"
#include "vmm/machine/kvm/registers.h"

int cpus_set_up(const struct vm *vm)
{
	struct kvm_vcpu_init init;
	bool sve = kvm_capability(vm->fd, KVM_CAP_ARM_SVE);

	if (KVM_IOCTL(vm->fd, KVM_ARM_PREFERRED_TARGET, &init))
		return -1;
	init.features[0] |= 1U << KVM_ARM_VCPU_PSCI_0_2 | (unsigned int)sve << KVM_ARM_VCPU_SVE;
	if (kvm_capability(vm->fd, KVM_CAP_ARM_PTRAUTH_ADDRESS) &&
	    kvm_capability(vm->fd, KVM_CAP_ARM_PTRAUTH_GENERIC))
		init.features[0] |=
			1U << KVM_ARM_VCPU_PTRAUTH_ADDRESS | 1U << KVM_ARM_VCPU_PTRAUTH_GENERIC;
	for (unsigned int i = 0; i < vm->cpus; i++) {
		int fd = vm->vcpus[i].fd;

		if (KVM_IOCTL(fd, KVM_ARM_VCPU_INIT, &init) ||
		    (sve && KVM_IOCTL(fd, KVM_ARM_VCPU_FINALIZE, &(int){ KVM_ARM_VCPU_SVE })))
			return -1;
		/* All but the first wait for PSCI. */
		init.features[0] |= 1U << KVM_ARM_VCPU_POWER_OFF;
	}
	return 0;
}

int cpu_registers(const struct vcpu *vcpu, struct vcpu_registers *out)
{
	uint64_t state;
	const struct vcpu_register wanted[] = {
		{ CORE_REGISTER(regs.pc), &out->pc },
		{ CORE_REGISTER(regs.pstate), &state },
		{ CORE_REGISTER(sp_el1), &out->sp },
		{ CORE_REGISTER(regs.regs[29]), &out->fp },
		{ CORE_REGISTER(regs.regs[30]), &out->link },
		{ CORE_REGISTER(regs.sp), &out->task },
		{ TPIDR_EL1, &out->task_swapped },
		{ VBAR_EL1, &out->vectors },
		{ TTBR1_EL1, &out->page_root },
		{ TCR_EL1, &out->page_control },
		{ SCTLR_EL1, &out->system_control },
	};

	if (vcpu_get_registers(vcpu, wanted, ARRAY_SIZE(wanted)))
		return -1;
	out->user = (state & PSR_MODE32_BIT) || (state & PSR_MODE_MASK) == PSR_MODE_EL0t;
	if (out->user || (state & PSR_MODE_MASK) != PSR_MODE_EL1h)
		out->sp = out->task;
	return 0;
}
