/* A riscv64 host. KVM provides the SBI's timer, IPIs, hart start and reset; we add the rest. */
#include "vmm/machine/kvm/host.h"

#include "vmm/base/error.h"
#include "vmm/machine/kvm/probe.h"
#include "vmm/machine/kvm/riscv64/harts.h"
#include "vmm/machine/kvm/riscv64/plic.h"

#define CORE_REGISTER(name) RISCV_REGISTER(KVM_REG_RISCV_CORE, KVM_REG_RISCV_CORE_REG(name))
#define CSR(name) RISCV_REGISTER(KVM_REG_RISCV_CSR, KVM_REG_RISCV_CSR_REG(name))
#define SBI_NOT_SUPPORTED (-2UL)
#define SUPERVISOR_EXTERNAL_INTERRUPT 9

#define CLOCK_IRQ (PLIC_SOURCES - 1) /* its driver wants one, though we never raise it */
#define GOLDFISH_TIME_LOW 0
#define GOLDFISH_TIME_HIGH 4

struct host {
	struct plic plic;
	_Atomic uint64_t latched_time;
	bool counter_saved;
	uint64_t counter;
};

const struct host_layout host_layout = {
	.arch = &arch_riscv64,
	.arguments = "console=ttyS0",
	.max_cpus = PLIC_MAX_HARTS,
	.ram_base = 0x80000000,
	.low_ram_limit = UINT64_MAX,
	.virtio_base = 0x0a000000,
	.pci_window = TREE_PCI_WINDOW,
	.virtio_irq = 2,
	.serial_irq = 1,
};

int host_probe(int kvm)
{
	return KVM_REQUIRE(kvm, KVM_CAP_ONE_REG);
}

int host_vm_type(int kvm, uint64_t ram_end)
{
	int bits = kvm_capability(kvm, KVM_CAP_VM_GPA_BITS);

	if (bits && (ram_end - 1) >> bits)
		return error_of(ERROR_UNSUPPORTED, "this host's KVM cannot address that much RAM");
	return 0;
}

int host_create(struct vm *vm)
{
	vm->host = allocate(1, sizeof(*vm->host));
	if (!vm->host)
		return -1;
	vm->host->plic.vcpus = &vm->vcpus;
	pthread_mutex_init(&vm->host->plic.lock, NULL);
	return 0;
}

static void describe_plic(const struct vm *vm, struct tree *tree)
{
	uint32_t contexts[2 * PLIC_MAX_HARTS];
	size_t cells = 0;

	for (unsigned int hart = 0; hart < vm->vcpus.count; hart++) {
		contexts[cells++] = HART_PHANDLE(hart);
		contexts[cells++] = SUPERVISOR_EXTERNAL_INTERRUPT;
	}
	tree_begin(tree, "interrupt-controller@%x", PLIC_BASE);
	TREE_STRINGS(tree, "compatible", "sifive,plic-1.0.0\0riscv,plic0");
	TREE_CELLS(tree, "reg", TREE_WIDE(PLIC_BASE), TREE_WIDE(PLIC_SIZE));
	TREE_CELLS(tree, "#interrupt-cells", 1);
	TREE_CELLS(tree, "#address-cells", 0);
	tree_bytes(tree, "interrupt-controller", "", 0);
	TREE_CELLS(tree, "riscv,ndev", PLIC_SOURCES - 1);
	tree_cells(tree, "interrupts-extended", contexts, cells);
	TREE_CELLS(tree, "phandle", TREE_INTERRUPT_CONTROLLER);
	tree_end(tree);
}

static size_t describe_interrupt(unsigned int number, uint32_t cells[TREE_INTERRUPT_CELLS])
{
	cells[0] = number;
	return 1;
}

static int describe(struct vm *vm, struct tree *tree)
{
	describe_plic(vm, tree);
	tree_begin(tree, "rtc@%x", TREE_CLOCK_BASE);
	tree_string(tree, "compatible", "google,goldfish-rtc");
	TREE_CELLS(tree, "reg", TREE_WIDE(TREE_CLOCK_BASE), TREE_WIDE(TREE_CLOCK_SIZE));
	TREE_INTERRUPTS(tree, CLOCK_IRQ);
	tree_end(tree);
	return harts_describe(vm, tree);
}

int host_boot(struct vm *vm, const struct boot_files *files)
{
	static const struct tree_host nodes = { describe, describe_interrupt };
	const struct vcpu *first = &vm->vcpus.all[0];
	struct tree_boot boot;

	/* All but the first wait for the SBI to start them. */
	for (unsigned int i = 1; i < vm->vcpus.count; i++)
		if (VM_IOCTL(vm->vcpus.all[i].fd, KVM_SET_MP_STATE,
			     &(struct kvm_mp_state){ KVM_MP_STATE_STOPPED }))
			return -1;
	if (tree_boot(vm, files, &nodes, &boot) ||
	    vcpu_set_register(first, CORE_REGISTER(regs.a0), first->index) ||
	    vcpu_set_register(first, CORE_REGISTER(regs.a1), boot.tree.value))
		return -1;
	return vcpu_set_register(first, CORE_REGISTER(regs.pc), boot.entry.value);
}

void host_set_irq(struct vm *vm, unsigned int number, bool level)
{
	plic_set(&vm->host->plic, number, level);
}

int host_doorbell_way(const struct vm *vm)
{
	return EXO_DOORBELL_NATIVE;
}

bool host_recognise_doorbell(struct kvm_run *run, uint64_t *line)
{
	if (run->exit_reason != KVM_EXIT_RISCV_SBI ||
	    run->riscv_sbi.extension_id != EXO_SBI_EXTENSION || run->riscv_sbi.function_id)
		return false;
	*line = run->riscv_sbi.args[0];
	run->riscv_sbi.ret[0] = run->riscv_sbi.ret[1] = 0;
	return true;
}

bool host_serve_exit(struct vcpu *vcpu)
{
	if (vcpu->run->exit_reason != KVM_EXIT_RISCV_SBI)
		return false;
	vcpu->run->riscv_sbi.ret[0] = SBI_NOT_SUPPORTED;
	return true;
}

/* It tells the host's time, and cannot be set. Reading the low half latches the high one. */
static uint32_t read_clock(struct host *host, uint64_t offset)
{
	struct timespec now;

	if (offset != GOLDFISH_TIME_LOW)
		return offset == GOLDFISH_TIME_HIGH ? (uint32_t)(host->latched_time >> 32) : 0;
	clock_gettime(CLOCK_REALTIME, &now);
	return (uint32_t)(host->latched_time = now.tv_sec * NS_PER_SECOND + now.tv_nsec);
}

bool host_access(struct vm *vm, struct access *access)
{
	if (access->offset - PLIC_BASE < PLIC_SIZE) {
		access->offset -= PLIC_BASE;
		plic_access(&vm->host->plic, access);
		return true;
	}
	if (access->offset - TREE_CLOCK_BASE < TREE_CLOCK_SIZE) {
		access->value = read_clock(vm->host, access->offset - TREE_CLOCK_BASE);
		return true;
	}
	return tree_access(vm, access);
}

int host_registers(const struct vcpu *vcpu, struct vcpu_registers *out)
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

/* The time's offset belongs to the whole VM, so one hart does for all. */
void host_clock_save(struct vm *vm)
{
	vm->host->counter_saved =
		!vcpu_get_register(&vm->vcpus.all[0], TIMER_REGISTER(time), &vm->host->counter);
}

int host_clock_restore(struct vm *vm)
{
	if (!vm->host->counter_saved)
		return 0;
	return vcpu_set_register(&vm->vcpus.all[0], TIMER_REGISTER(time), vm->host->counter);
}
