/* A riscv64 guest's board. KVM's SBI has the timer, IPIs, hart start and reset; we add the rest. */
#include "vmm/machine/kvm/board.h"

#include <time.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/registers.h"
#include "vmm/machine/kvm/riscv64/harts.h"
#include "vmm/machine/kvm/riscv64/plic.h"
#include "vmm/machine/kvm/riscv64/register_ids.h"

#define SBI_NOT_SUPPORTED (-2UL)
#define SUPERVISOR_EXTERNAL_INTERRUPT 9

#define CLOCK_IRQ (PLIC_SOURCES - 1) /* its driver wants one, though we never raise it */
#define GOLDFISH_TIME_LOW 0
#define GOLDFISH_TIME_HIGH 4

struct board {
	const struct vm *vm;
	struct devices *devices;
	struct irqchip plic;
	_Atomic uint64_t latched_time;
};

struct board *board_create(const struct vm *vm, struct devices *devices)
{
	struct board *board = allocate(1, sizeof(*board));

	if (!board)
		return NULL;
	board->vm = vm;
	board->devices = devices;
	plic_init(&board->plic, vm);
	return board;
}

static void describe_plic(const struct vm *vm, struct tree *tree)
{
	uint32_t contexts[2 * PLIC_MAX_HARTS];
	size_t cells = 0;

	for (unsigned int hart = 0; hart < vm->cpus; hart++) {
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

static int describe(const struct vm *vm, struct tree *tree)
{
	describe_plic(vm, tree);
	tree_begin(tree, "rtc@%x", TREE_CLOCK_BASE);
	tree_string(tree, "compatible", "google,goldfish-rtc");
	TREE_CELLS(tree, "reg", TREE_WIDE(TREE_CLOCK_BASE), TREE_WIDE(TREE_CLOCK_SIZE));
	TREE_INTERRUPTS(tree, CLOCK_IRQ);
	tree_end(tree);
	return harts_describe(vm, tree);
}

int board_boot(struct board *board, const struct boot_files *files, const char *command_line)
{
	static const struct tree_line_format lines = { .count = 1 };
	const struct vcpu *first = &board->vm->vcpus[0];
	struct tree tree;

	if (tree_start_boot(&tree, board->vm->memory, files, command_line) ||
	    describe(board->vm, &tree) || tree_finish_boot(&tree, board->devices, &lines) ||
	    vcpu_set_register(first, CORE_REGISTER(regs.a0), first->index) ||
	    vcpu_set_register(first, CORE_REGISTER(regs.a1), tree.address.value))
		return -1;
	return vcpu_set_register(first, CORE_REGISTER(regs.pc), tree.kernel_entry.value);
}

struct irqchip *board_irqchip(struct board *board)
{
	return &board->plic;
}

int board_doorbell_way(const struct board *board)
{
	return EXO_DOORBELL_NATIVE;
}

bool board_recognise_doorbell(struct kvm_run *run, uint64_t *line)
{
	if (run->exit_reason != KVM_EXIT_RISCV_SBI ||
	    run->riscv_sbi.extension_id != EXO_SBI_EXTENSION || run->riscv_sbi.function_id)
		return false;
	*line = run->riscv_sbi.args[0];
	run->riscv_sbi.ret[0] = run->riscv_sbi.ret[1] = 0;
	return true;
}

bool board_serve_exit(struct board *board, struct kvm_run *run, enum machine_state *state)
{
	if (run->exit_reason != KVM_EXIT_RISCV_SBI)
		return false;
	run->riscv_sbi.ret[0] = SBI_NOT_SUPPORTED;
	return true;
}

/* It tells the host's time, and cannot be set. Reading the low half latches the high one. */
static uint32_t read_clock(struct board *board, uint64_t offset)
{
	struct timespec now;

	if (offset != GOLDFISH_TIME_LOW)
		return offset == GOLDFISH_TIME_HIGH ? (uint32_t)(board->latched_time >> 32) : 0;
	clock_gettime(CLOCK_REALTIME, &now);
	return (uint32_t)(board->latched_time = now.tv_sec * NS_PER_SECOND + now.tv_nsec);
}

bool board_access(struct board *board, struct access *access)
{
	if (access->offset - PLIC_BASE < PLIC_SIZE) {
		access->offset -= PLIC_BASE;
		plic_access(&board->plic, access);
		return true;
	}
	if (access->offset - TREE_CLOCK_BASE < TREE_CLOCK_SIZE) {
		access->value = read_clock(board, access->offset - TREE_CLOCK_BASE);
		return true;
	}
	return tree_access(board->devices, access);
}
