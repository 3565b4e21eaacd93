/* The virtual counter's offset belongs to the whole VM, so one vCPU does for all. */
#include "vmm/machine/kvm/clock.h"

#include "vmm/base/error.h"
#include "vmm/machine/kvm/registers.h"

struct guest_clock {
	const struct vcpu *vcpu;
	bool saved;
	uint64_t counter;
};

struct guest_clock *guest_clock_create(const struct vm *vm)
{
	struct guest_clock *clock = allocate(1, sizeof(*clock));

	if (clock)
		clock->vcpu = &vm->vcpus[0];
	return clock;
}

void guest_clock_save(struct guest_clock *clock)
{
	clock->saved = !vcpu_get_register(clock->vcpu, KVM_REG_ARM_TIMER_CNT, &clock->counter);
}

int guest_clock_restore(const struct guest_clock *clock)
{
	if (!clock->saved)
		return 0;
	return vcpu_set_register(clock->vcpu, KVM_REG_ARM_TIMER_CNT, clock->counter);
}
