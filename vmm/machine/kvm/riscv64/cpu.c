#include "vmm/machine/kvm/cpu.h"

#include "vmm/base/util.h"
#include "vmm/machine/kvm/ioctl.h"
#include "vmm/machine/kvm/registers.h"
#include "vmm/machine/kvm/riscv64/register_ids.h"

int cpus_set_up(const struct vm *vm)
{
	/* All but the first wait for the SBI to start them. */
	for (unsigned int i = 1; i < vm->cpus; i++)
		if (KVM_IOCTL(vm->vcpus[i].fd, KVM_SET_MP_STATE,
			      &(struct kvm_mp_state){ KVM_MP_STATE_STOPPED }))
			return -1;
	return 0;
}

int cpu_registers(const struct vcpu *vcpu, struct vcpu_registers *out)
{
	uint64_t mode;
	const struct vcpu_register wanted[] = {
		{ CORE_REGISTER(regs.pc), &out->pc },	{ CORE_REGISTER(regs.sp), &out->sp },
		{ CORE_REGISTER(regs.s0), &out->fp },	{ CORE_REGISTER(regs.ra), &out->link },
		{ CORE_REGISTER(regs.tp), &out->task }, { CORE_REGISTER(mode), &mode },
		{ CSR(sscratch), &out->task_swapped },	{ CSR(stvec), &out->vectors },
		{ CSR(satp), &out->page_root },
	};

	if (vcpu_get_registers(vcpu, wanted, ARRAY_SIZE(wanted)))
		return -1;
	out->user = mode == KVM_RISCV_MODE_U;
	return 0;
}
