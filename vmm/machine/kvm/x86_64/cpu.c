/* A vCPU has every feature that KVM can give, and is a package of its own with one core. */
#include "vmm/machine/kvm/cpu.h"

#include <sys/ioctl.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/ioctl.h"

#define MAX_CPUID_ENTRIES 256

enum leaf {
	LEAF_FEATURES = 1,
	LEAF_CACHES = 4,
	LEAF_TOPOLOGY = 0xb,
	LEAF_TOPOLOGY_2 = 0x1f,
};

#define LEAF_AMD_SIZES 0x80000008
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e

#define FEATURE_TSC_DEADLINE (1U << 24)
#define FEATURE_HYPERVISOR (1U << 31)
#define FEATURE_THREADS (1U << 28)
#define CACHE_UNSHARED 0x3fffU

#define MSR_MISC_ENABLE 0x1a0
#define MSR_MTRR_DEFAULT_TYPE 0x2ff
#define MSR_AMD_CONFIGURATION 0xc0010015
#define MSR_KERNEL_GS_BASE 0xc0000102
#define FAST_STRINGS 1
#define MTRRS_ON_WRITE_BACK 0x806
#define TSC_AT_FULL_SPEED (1U << 24)

static void adjust_leaf(struct kvm_cpuid_entry2 *leaf, uint32_t apic_id, bool tsc_deadline)
{
	switch (leaf->function) {
	case LEAF_FEATURES:
		leaf->ebx = (leaf->ebx & 0xffff) | 1U << 16 | apic_id << 24;
		leaf->ecx |= FEATURE_HYPERVISOR | (tsc_deadline ? FEATURE_TSC_DEADLINE : 0);
		leaf->edx &= ~FEATURE_THREADS;
		break;
	case LEAF_CACHES:
	case LEAF_AMD_CACHES:
		leaf->eax &= CACHE_UNSHARED;
		break;
	case LEAF_TOPOLOGY:
	case LEAF_TOPOLOGY_2:
		leaf->eax = leaf->ebx = 0;
		leaf->ecx = leaf->index;
		leaf->edx = apic_id;
		break;
	case LEAF_AMD_SIZES:
		leaf->ecx = 0;
		break;
	case LEAF_AMD_TOPOLOGY:
		leaf->eax = apic_id;
		leaf->ebx = leaf->ecx = 0;
		break;
	default:
		break;
	}
}

/* Says whether KVM knew the register. */
static bool transfer_msr(int fd, unsigned long request, uint32_t index, uint64_t *value)
{
	union {
		struct kvm_msrs list;
		char room[sizeof(struct kvm_msrs) + sizeof(struct kvm_msr_entry)];
	} one = { .list.nmsrs = 1 };

	one.list.entries[0] = (struct kvm_msr_entry){ .index = index, .data = *value };
	if (ioctl(fd, request, &one) != 1)
		return false;
	*value = one.list.entries[0].data;
	return true;
}

/* A guest boots without any of these, only slower or with a complaint. */
static void set_bits(int fd, uint32_t index, uint64_t bits)
{
	uint64_t value = 0;

	if (transfer_msr(fd, KVM_GET_MSRS, index, &value))
		transfer_msr(fd, KVM_SET_MSRS, index, &(uint64_t){ value | bits });
}

int cpus_set_up(const struct vm *vm)
{
	AUTO_FREE struct kvm_cpuid2 *cpuid =
		allocate(1, sizeof(*cpuid) + MAX_CPUID_ENTRIES * sizeof(cpuid->entries[0]));
	bool tsc_deadline = kvm_capability(vm->kvm, KVM_CAP_TSC_DEADLINE_TIMER);

	if (!cpuid)
		return -1;
	cpuid->nent = MAX_CPUID_ENTRIES;
	if (KVM_IOCTL(vm->kvm, KVM_GET_SUPPORTED_CPUID, cpuid))
		return -1;
	for (unsigned int cpu = 0; cpu < vm->cpus; cpu++) {
		int fd = vm->vcpus[cpu].fd;

		for (uint32_t i = 0; i < cpuid->nent; i++)
			adjust_leaf(&cpuid->entries[i], cpu, tsc_deadline);
		if (KVM_IOCTL(fd, KVM_SET_CPUID2, cpuid))
			return -1;
		set_bits(fd, MSR_MISC_ENABLE, FAST_STRINGS);
		set_bits(fd, MSR_MTRR_DEFAULT_TYPE, MTRRS_ON_WRITE_BACK);
		set_bits(fd, MSR_AMD_CONFIGURATION, TSC_AT_FULL_SPEED);
	}
	return 0;
}

int cpu_registers(const struct vcpu *vcpu, struct vcpu_registers *out)
{
	struct kvm_regs general;
	struct kvm_sregs system;

	if (KVM_IOCTL(vcpu->fd, KVM_GET_REGS, &general) ||
	    KVM_IOCTL(vcpu->fd, KVM_GET_SREGS, &system))
		return -1;
	*out = (struct vcpu_registers){
		.pc = general.rip,
		.sp = general.rsp,
		.fp = general.rbp,
		.task = system.gs.base,
		.vectors = system.idt.base,
		.page_root = system.cr3,
		.page_control = system.cr4,
		.system_control = system.cr0,
		.user = system.ss.dpl == 3,
		.nesting = nesting_of_x86_64(system.efer, system.cr4),
	};
	if (!transfer_msr(vcpu->fd, KVM_GET_MSRS, MSR_KERNEL_GS_BASE, &out->task_swapped))
		return error_set("cannot read the kernel GS base of vCPU %u", vcpu->index);
	return 0;
}
