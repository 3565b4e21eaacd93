/*
 * Makes the guest a KVM host whose own guest spins at address SPIN, with paging off. On x86-64,
 * `nested paged` has it spin at a kernel's address instead, under page tables of its own.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define RAM_SIZE (2 << 20)
#define SPIN 0x7770

static int call(int fd, unsigned long request, void *argument)
{
	int result = ioctl(fd, request, argument);

	if (result < 0)
		err(1, "KVM's request %#lx", request);
	return result;
}

#if defined(__x86_64__)

#define JUMP_TO_ITSELF 0xfeeb
#define KERNEL_TEXT 0xffffffff81000000

static void turn_paging_on(struct kvm_sregs *system, uint64_t (*pages)[512])
{
	pages[1][511] = 0x2003;
	pages[2][510] = 0x3003;
	pages[3][8] = 0x83;
	system->cr3 = 0x1000;
	system->cr4 = 0x20; /* PAE */
	system->cr0 = 0x80000011; /* PG, ET, PE */
	system->efer = 0x500; /* LMA, LME */
	system->cs.l = 1;
}

/* KVM allows long mode only to a vCPU whose CPUID has it. */
static void offer_features(int cpu)
{
	static union {
		struct kvm_cpuid2 list;
		char room[sizeof(struct kvm_cpuid2) + 256 * sizeof(struct kvm_cpuid_entry2)];
	} features = { .list.nent = 256 };

	call(open("/dev/kvm", O_RDWR), KVM_GET_SUPPORTED_CPUID, &features);
	call(cpu, KVM_SET_CPUID2, &features);
}

static void start(int vm, int cpu, void *ram, int paged)
{
	struct kvm_sregs system;

	offer_features(cpu);
	call(cpu, KVM_GET_SREGS, &system);
	system.cs.base = system.cs.selector = 0;
	if (paged)
		turn_paging_on(&system, ram);
	call(cpu, KVM_SET_SREGS, &system);
	call(cpu, KVM_SET_REGS,
	     &(struct kvm_regs){ .rip = (paged ? KERNEL_TEXT : 0) + SPIN, .rflags = 2 });
}

#else

#if defined(__aarch64__)
#define JUMP_TO_ITSELF 0x14000000
#define PC (KVM_REG_ARM64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(regs.pc))
#else
#define JUMP_TO_ITSELF 0x6f
#define PC (KVM_REG_RISCV | KVM_REG_RISCV_CORE | KVM_REG_RISCV_CORE_REG(regs.pc))
#endif

static void start(int vm, int cpu, void *ram, int paged)
{
	uint64_t pc = SPIN;

#if defined(__aarch64__)
	struct kvm_vcpu_init init;

	call(vm, KVM_ARM_PREFERRED_TARGET, &init);
	call(cpu, KVM_ARM_VCPU_INIT, &init);
#endif
	call(cpu, KVM_SET_ONE_REG, &(struct kvm_one_reg){ PC | KVM_REG_SIZE_U64, (uintptr_t)&pc });
}

#endif

int main(int count, char **arguments)
{
	int vm = call(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, NULL);
	uint32_t *ram =
		mmap(NULL, RAM_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	setpriority(PRIO_PROCESS, 0, 19);
	ram[SPIN / sizeof(*ram)] = JUMP_TO_ITSELF;
	call(vm, KVM_SET_USER_MEMORY_REGION,
	     &(struct kvm_userspace_memory_region){ .memory_size = RAM_SIZE,
						    .userspace_addr = (uintptr_t)ram });

	int cpu = call(vm, KVM_CREATE_VCPU, NULL);

	start(vm, cpu, ram, count > 1);
	for (;;)
		ioctl(cpu, KVM_RUN, 0);
}
