#include "vmm/machine/kvm/vm.h"

#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/kvm/host.h"
#include "vmm/machine/kvm/ioctl.h"

/* Each range of RAM has three memory slots: before the protected part, that part, and after it. */
#define SLOTS_PER_RANGE 3

static int set_slot(struct vm *vm, unsigned int slot, uint64_t start, uint64_t end, uint32_t flags)
{
	struct kvm_userspace_memory_region region = {
		.slot = slot,
		.flags = flags,
		.guest_phys_addr = start,
		.memory_size = end - start,
		.userspace_addr = (uintptr_t)guest_memory_at(vm->memory, GPA(start), end - start),
	};

	if (!region.memory_size && !(vm->slots & (1U << slot)))
		return 0;
	if (KVM_IOCTL(vm->fd, KVM_SET_USER_MEMORY_REGION, &region))
		return -1;
	vm->slots ^= 1U << slot;
	return 0;
}

int vm_protect(struct vm *vm, gpa_t start, uint64_t size)
{
	for (unsigned int i = 0; i < vm->memory->count; i++) {
		uint64_t low = vm->memory->ranges[i].start.value;
		uint64_t high = low + vm->memory->ranges[i].size;
		uint64_t from = MIN(MAX(start.value, low), high);
		uint64_t to = MIN(MAX(start.value + size, low), high);
		unsigned int first = i * SLOTS_PER_RANGE;

		/* A slot cannot be resized, only deleted and made again. */
		for (unsigned int slot = first; slot < first + SLOTS_PER_RANGE; slot++)
			if (set_slot(vm, slot, low, low, 0))
				return -1;
		if (set_slot(vm, first, low, from, 0) ||
		    set_slot(vm, first + 1, from, to, KVM_MEM_READONLY) ||
		    set_slot(vm, first + 2, to, high, 0))
			return -1;
	}
	return 0;
}

int vm_create(struct vm *vm, int kvm, const struct guest_memory *memory)
{
	int type = host_vm_type(kvm, guest_memory_end(memory));

	*vm = (struct vm){ .kvm = kvm, .fd = -1, .memory = memory };
	if (type < 0)
		return -1;
	vm->fd = KVM_IOCTL(kvm, KVM_CREATE_VM, type);
	return vm->fd < 0 ? -1 : vm_protect(vm, GPA(0), 0);
}

static int create_vcpu(const struct vm *vm, struct vcpu *vcpu, unsigned int index)
{
	vcpu->index = index;
	vcpu->fd = KVM_IOCTL(vm->fd, KVM_CREATE_VCPU, index);
	if (vcpu->fd < 0)
		return -1;
	vcpu->run = mmap(NULL, vm->run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
	if (vcpu->run != MAP_FAILED)
		return 0;
	error_errno("cannot map vCPU %u", index);
	close(vcpu->fd);
	return -1;
}

int vm_create_vcpus(struct vm *vm, unsigned int count)
{
	int run_size = KVM_IOCTL(vm->kvm, KVM_GET_VCPU_MMAP_SIZE, 0);

	if (run_size < 0)
		return -1;
	vm->run_size = (size_t)run_size;
	vm->vcpus = allocate(count, sizeof(*vm->vcpus));
	if (!vm->vcpus)
		return -1;
	for (; vm->cpus < count; vm->cpus++)
		if (create_vcpu(vm, &vm->vcpus[vm->cpus], vm->cpus))
			return -1;
	return 0;
}

void vm_destroy(struct vm *vm)
{
	for (unsigned int i = 0; i < vm->cpus; i++) {
		munmap(vm->vcpus[i].run, vm->run_size);
		close(vm->vcpus[i].fd);
	}
	free(vm->vcpus);
	file_close(&vm->fd);
	*vm = (struct vm){ .fd = -1 };
}
