/* An arm64 host. KVM provides PSCI, the timer and the GIC; we add a real-time clock. */
#include "vmm/machine/kvm/host.h"

#include <sys/ioctl.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/arm64/gic.h"
#include "vmm/machine/kvm/probe.h"
#include "vmm/machine/kvm/registers.h"

#define CORE_REGISTER(name) \
	(KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(name))
#define MPIDR_EL1 ARM64_SYS_REG(3, 0, 0, 0, 5)
#define SCTLR_EL1 ARM64_SYS_REG(3, 0, 1, 0, 0)
#define TTBR1_EL1 ARM64_SYS_REG(3, 0, 2, 0, 1)
#define TCR_EL1 ARM64_SYS_REG(3, 0, 2, 0, 2)
#define VBAR_EL1 ARM64_SYS_REG(3, 0, 12, 0, 0)
#define TPIDR_EL1 ARM64_SYS_REG(3, 0, 13, 0, 4)
#define MPIDR_AFFINITY 0xff00ffffffULL
#define MIN_ADDRESS_BITS 32
#define DEFAULT_ADDRESS_BITS 40

/* The SMCCC filter came with Linux 6.4, after the oldest headers that we build with. */
#define SMCCC_GROUP 0
#define SMCCC_FILTER 0
#define SMCCC_FORWARD_TO_USER 2

struct smccc_filter {
	uint32_t base;
	uint32_t functions;
	uint8_t action;
	uint8_t padding[15];
};

#define PL031_DATA 0
#define PL031_CONTROL 0xc
#define PL031_IDENTIFIER 0x00041031
#define PHANDLE_BUS_CLOCK 2

struct host {
	bool forwards_hypercalls;
	int gic_version;
	bool counter_saved;
	uint64_t counter;
};

const struct host_layout host_layout = {
	.arch = &arch_arm64,
	.arguments = "console=ttyS0",
	.max_cpus = 512,
	.ram_base = 0x40000000,
	.low_ram_limit = UINT64_MAX,
	.virtio_base = 0x0a000000,
	.pci_window = TREE_PCI_WINDOW,
	.virtio_irq = 1,
	.serial_irq = 0,
};

int host_probe(int kvm)
{
	if (KVM_REQUIRE(kvm, KVM_CAP_ARM_PSCI_0_2) || KVM_REQUIRE(kvm, KVM_CAP_IRQCHIP))
		return -1;
	return KVM_REQUIRE(kvm, KVM_CAP_DEVICE_CTRL);
}

int host_vm_type(int kvm, uint64_t ram_end)
{
	int limit = kvm_capability(kvm, KVM_CAP_ARM_VM_IPA_SIZE);
	int bits = MAX(64 - __builtin_clzll(ram_end - 1), MIN_ADDRESS_BITS);

	if (bits > (limit ?: DEFAULT_ADDRESS_BITS))
		return error_of(ERROR_UNSUPPORTED, "this host's KVM cannot address that much RAM");
	return limit ? KVM_VM_TYPE_ARM_IPA_SIZE(MAX(bits, MIN(limit, DEFAULT_ADDRESS_BITS))) : 0;
}

int host_create(struct vm *vm)
{
	struct smccc_filter filter = { EXO_HVC_FUNCTION, EXO_MAX_CPUS, SMCCC_FORWARD_TO_USER, {} };
	struct kvm_device_attr request = { .group = SMCCC_GROUP,
					   .attr = SMCCC_FILTER,
					   .addr = (uintptr_t)&filter };

	vm->host = allocate(1, sizeof(*vm->host));
	if (!vm->host)
		return -1;
	vm->host->forwards_hypercalls = !ioctl(vm->fd, KVM_SET_DEVICE_ATTR, &request);
	return 0;
}

static int initialise_vcpus(struct vm *vm)
{
	struct kvm_vcpu_init init;
	bool sve = kvm_capability(vm->fd, KVM_CAP_ARM_SVE);

	if (VM_IOCTL(vm->fd, KVM_ARM_PREFERRED_TARGET, &init))
		return -1;
	init.features[0] |= 1U << KVM_ARM_VCPU_PSCI_0_2 | (unsigned int)sve << KVM_ARM_VCPU_SVE;
	if (kvm_capability(vm->fd, KVM_CAP_ARM_PTRAUTH_ADDRESS) &&
	    kvm_capability(vm->fd, KVM_CAP_ARM_PTRAUTH_GENERIC))
		init.features[0] |=
			1U << KVM_ARM_VCPU_PTRAUTH_ADDRESS | 1U << KVM_ARM_VCPU_PTRAUTH_GENERIC;
	for (unsigned int i = 0; i < vm->vcpus.count; i++) {
		int fd = vm->vcpus.all[i].fd;

		if (VM_IOCTL(fd, KVM_ARM_VCPU_INIT, &init) ||
		    (sve && VM_IOCTL(fd, KVM_ARM_VCPU_FINALIZE, &(int){ KVM_ARM_VCPU_SVE })))
			return -1;
		/* All but the first wait for PSCI. */
		init.features[0] |= 1U << KVM_ARM_VCPU_POWER_OFF;
	}
	return 0;
}

static int describe_cpus(struct vm *vm, struct tree *tree)
{
	tree_begin(tree, "cpus");
	TREE_CELLS(tree, "#address-cells", 2);
	TREE_CELLS(tree, "#size-cells", 0);
	for (unsigned int i = 0; i < vm->vcpus.count; i++) {
		uint64_t mpidr;

		if (vcpu_get_register(&vm->vcpus.all[i], MPIDR_EL1, &mpidr))
			return -1;
		tree_begin(tree, "cpu@%llx", mpidr & MPIDR_AFFINITY);
		tree_string(tree, "device_type", "cpu");
		tree_string(tree, "compatible", "arm,armv8");
		tree_string(tree, "enable-method", "psci");
		TREE_CELLS(tree, "reg", TREE_WIDE(mpidr & MPIDR_AFFINITY));
		tree_end(tree);
	}
	tree_end(tree);
	return 0;
}

static void describe_clocks(struct vm *vm, struct tree *tree)
{
	/* On a GICv2 a private interrupt names its CPUs. */
	uint32_t cpus = vm->host->gic_version == 2 ? (1U << vm->vcpus.count) - 1 : 0;
	uint32_t flags = GIC_LEVEL_HIGH | cpus << 8;

	tree_begin(tree, "timer");
	tree_string(tree, "compatible", "arm,armv8-timer");
	/* Secure, physical, virtual and hypervisor timers, at their standard numbers. */
	TREE_INTERRUPTS(tree, GIC_PRIVATE, 13, flags, GIC_PRIVATE, 14, flags, GIC_PRIVATE, 11,
			flags, GIC_PRIVATE, 10, flags);
	tree_bytes(tree, "always-on", "", 0);
	tree_end(tree);

	tree_begin(tree, "bus-clock");
	tree_string(tree, "compatible", "fixed-clock");
	TREE_CELLS(tree, "#clock-cells", 0);
	TREE_CELLS(tree, "clock-frequency", SERIAL_CLOCK_HZ);
	TREE_CELLS(tree, "phandle", PHANDLE_BUS_CLOCK);
	tree_end(tree);

	tree_begin(tree, "rtc@%x", TREE_CLOCK_BASE);
	TREE_STRINGS(tree, "compatible", "arm,pl031\0arm,primecell");
	TREE_CELLS(tree, "arm,primecell-periphid", PL031_IDENTIFIER);
	TREE_CELLS(tree, "reg", TREE_WIDE(TREE_CLOCK_BASE), TREE_WIDE(TREE_CLOCK_SIZE));
	TREE_CELLS(tree, "clocks", PHANDLE_BUS_CLOCK);
	tree_string(tree, "clock-names", "apb_pclk");
	tree_end(tree);
}

static int describe(struct vm *vm, struct tree *tree)
{
	tree_begin(tree, "psci");
	TREE_STRINGS(tree, "compatible", "arm,psci-1.0\0arm,psci-0.2");
	tree_string(tree, "method", "hvc");
	tree_end(tree);
	gic_describe(vm, vm->host->gic_version, tree);
	describe_clocks(vm, tree);
	return describe_cpus(vm, tree);
}

static size_t describe_interrupt(unsigned int number, uint32_t cells[TREE_INTERRUPT_CELLS])
{
	cells[0] = GIC_SHARED;
	cells[1] = number;
	cells[2] = GIC_LEVEL_HIGH;
	return 3;
}

int host_boot(struct vm *vm, const struct boot_files *files)
{
	static const struct tree_host nodes = { describe, describe_interrupt };
	const struct vcpu *first = &vm->vcpus.all[0];
	struct tree_boot boot;

	if (initialise_vcpus(vm))
		return -1;
	vm->host->gic_version = gic_create(vm);
	if (vm->host->gic_version < 0 || tree_boot(vm, files, &nodes, &boot) ||
	    vcpu_set_register(first, CORE_REGISTER(regs.regs[0]), boot.tree.value))
		return -1;
	return vcpu_set_register(first, CORE_REGISTER(regs.pc), boot.entry.value);
}

int host_doorbell_way(const struct vm *vm)
{
	return vm->host->forwards_hypercalls ? EXO_DOORBELL_NATIVE : EXO_DOORBELL_STORE;
}

bool host_recognise_doorbell(struct kvm_run *run, uint64_t *line)
{
	*line = run->hypercall.nr - EXO_HVC_FUNCTION;
	return run->exit_reason == KVM_EXIT_HYPERCALL;
}

bool host_serve_exit(struct vcpu *vcpu)
{
	return false;
}

/* The clock tells the host's time, and cannot be set. */
bool host_access(struct vm *vm, struct access *access)
{
	uint64_t offset = access->offset - TREE_CLOCK_BASE;

	if (offset >= TREE_CLOCK_SIZE)
		return tree_access(vm, access);
	access->value = offset == PL031_DATA ? (uint64_t)time(NULL) : offset == PL031_CONTROL;
	return true;
}

int host_registers(const struct vcpu *vcpu, struct vcpu_registers *out)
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

/* The virtual counter's offset belongs to the whole VM, so one vCPU does for all. */
void host_clock_save(struct vm *vm)
{
	vm->host->counter_saved =
		!vcpu_get_register(&vm->vcpus.all[0], KVM_REG_ARM_TIMER_CNT, &vm->host->counter);
}

int host_clock_restore(struct vm *vm)
{
	if (!vm->host->counter_saved)
		return 0;
	return vcpu_set_register(&vm->vcpus.all[0], KVM_REG_ARM_TIMER_CNT, vm->host->counter);
}
