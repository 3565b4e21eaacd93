/*
 * Hides a stop from the guest. It has two clocks, kvmclock and the TSC, and distrusts the TSC if
 * they part, so both go back by the same time.
 */
#include "vmm/machine/kvm/clock.h"

#include <sys/ioctl.h>
#include <x86intrin.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/ioctl.h"

/* From Linux 5.16. */
#define TSC_GROUP 0
#define TSC_OFFSET 0

/* kvmclock, and the host's TSC at the same instant. */
struct clock_reading {
	uint64_t nanoseconds;
	uint64_t ticks;
};

struct guest_clock {
	const struct vm *vm;
	bool saved;
	struct clock_reading reading;
	uint64_t tsc_offsets[]; /* one for each vCPU */
};

struct guest_clock *guest_clock_create(const struct vm *vm)
{
	struct guest_clock *clock = allocate(1, sizeof(*clock) + vm->cpus * sizeof(uint64_t));

	if (clock)
		clock->vm = vm;
	return clock;
}

static int transfer_offset(const struct vcpu *vcpu, unsigned long request, uint64_t *offset)
{
	struct kvm_device_attr attribute = { .group = TSC_GROUP,
					     .attr = TSC_OFFSET,
					     .addr = (uintptr_t)offset };

	return ioctl(vcpu->fd, request, &attribute);
}

/* The tightest of a few tries, since we may be preempted between the two clocks. */
static int read_clocks(const struct vm *vm, struct clock_reading *out)
{
	uint64_t tightest = UINT64_MAX;

	for (int attempt = 0; attempt < 4; attempt++) {
		struct kvm_clock_data data = { 0 };
		uint64_t before = __rdtsc();

		if (KVM_IOCTL(vm->fd, KVM_GET_CLOCK, &data))
			return -1;

		uint64_t span = __rdtsc() - before;

		if (span <= tightest) {
			tightest = span;
			*out = (struct clock_reading){ data.clock, before + span / 2 };
		}
	}
	return 0;
}

void guest_clock_save(struct guest_clock *clock)
{
	const struct vm *vm = clock->vm;

	clock->saved = !read_clocks(vm, &clock->reading);
	for (unsigned int i = 0; i < vm->cpus && clock->saved; i++)
		clock->saved = !transfer_offset(&vm->vcpus[i], KVM_GET_DEVICE_ATTR,
						&clock->tsc_offsets[i]);
}

/* All that an older host can do is to tell the guest's watchdogs that it was stopped. */
static int excuse_stop(const struct vm *vm)
{
	for (unsigned int i = 0; i < vm->cpus; i++)
		ioctl(vm->vcpus[i].fd, KVM_KVMCLOCK_CTRL, 0);
	return 0;
}

int guest_clock_restore(const struct guest_clock *clock)
{
	const struct vm *vm = clock->vm;
	struct kvm_clock_data data = { .clock = clock->reading.nanoseconds };
	struct clock_reading now = { 0 };
	int kilohertz = ioctl(vm->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);

	if (!clock->saved || kilohertz <= 0)
		return excuse_stop(vm);
	if (KVM_IOCTL(vm->fd, KVM_SET_CLOCK, &data) || read_clocks(vm, &now))
		return -1;

	int64_t shown = (int64_t)(now.nanoseconds - clock->reading.nanoseconds);
	uint64_t hidden = now.ticks - clock->reading.ticks - MAX(shown, 0) * kilohertz / NS_PER_MS;

	for (unsigned int i = 0; i < vm->cpus; i++)
		if (transfer_offset(&vm->vcpus[i], KVM_SET_DEVICE_ATTR,
				    &(uint64_t){ clock->tsc_offsets[i] - hidden }))
			return error_errno("cannot set the TSC of vCPU %u", i);
	return 0;
}
