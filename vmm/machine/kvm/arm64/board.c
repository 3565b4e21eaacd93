/* An arm64 guest's board. KVM provides PSCI, the timer and the GIC; we add a real-time clock. */
#include "vmm/machine/kvm/board.h"

#include <sys/ioctl.h>
#include <time.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/arm64/gic.h"
#include "vmm/machine/kvm/arm64/register_ids.h"
#include "vmm/machine/kvm/registers.h"

#define MPIDR_AFFINITY 0xff00ffffffULL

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

struct board {
	const struct vm *vm;
	struct devices *devices;
	struct irqchip gic;
	bool forwards_hypercalls;
};

struct board *board_create(const struct vm *vm, struct devices *devices)
{
	struct board *board = allocate(1, sizeof(*board));
	struct smccc_filter filter = { EXO_HVC_FUNCTION, EXO_MAX_CPUS, SMCCC_FORWARD_TO_USER, {} };
	struct kvm_device_attr request = { .group = SMCCC_GROUP,
					   .attr = SMCCC_FILTER,
					   .addr = (uintptr_t)&filter };

	if (!board)
		return NULL;
	board->vm = vm;
	board->devices = devices;
	board->forwards_hypercalls = !ioctl(vm->fd, KVM_SET_DEVICE_ATTR, &request);
	return board;
}

static int describe_cpus(const struct vm *vm, struct tree *tree)
{
	tree_begin(tree, "cpus");
	TREE_CELLS(tree, "#address-cells", 2);
	TREE_CELLS(tree, "#size-cells", 0);
	for (unsigned int i = 0; i < vm->cpus; i++) {
		uint64_t mpidr;

		if (vcpu_get_register(&vm->vcpus[i], MPIDR_EL1, &mpidr))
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

static void describe_clocks(const struct board *board, struct tree *tree)
{
	/* On a GICv2 a private interrupt names its CPUs. */
	uint32_t cpus = board->gic.version == 2 ? (1U << board->vm->cpus) - 1 : 0;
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

static int describe(const struct board *board, struct tree *tree)
{
	tree_begin(tree, "psci");
	TREE_STRINGS(tree, "compatible", "arm,psci-1.0\0arm,psci-0.2");
	tree_string(tree, "method", "hvc");
	tree_end(tree);
	gic_describe(&board->gic, tree);
	describe_clocks(board, tree);
	return describe_cpus(board->vm, tree);
}

int board_boot(struct board *board, const struct boot_files *files, const char *command_line)
{
	static const struct tree_line_format lines = { { GIC_SHARED, 0, GIC_LEVEL_HIGH },
						       .count = 3,
						       .number_at = 1 };
	const struct vcpu *first = &board->vm->vcpus[0];
	struct tree tree;

	if (gic_create(&board->gic, board->vm) ||
	    tree_start_boot(&tree, board->vm->memory, files, command_line) ||
	    describe(board, &tree) || tree_finish_boot(&tree, board->devices, &lines) ||
	    vcpu_set_register(first, CORE_REGISTER(regs.regs[0]), tree.address.value))
		return -1;
	return vcpu_set_register(first, CORE_REGISTER(regs.pc), tree.kernel_entry.value);
}

struct irqchip *board_irqchip(struct board *board)
{
	return &board->gic;
}

int board_doorbell_way(const struct board *board)
{
	return board->forwards_hypercalls ? EXO_DOORBELL_NATIVE : EXO_DOORBELL_STORE;
}

bool board_recognise_doorbell(struct kvm_run *run, uint64_t *line)
{
	*line = run->hypercall.nr - EXO_HVC_FUNCTION;
	return run->exit_reason == KVM_EXIT_HYPERCALL;
}

bool board_serve_exit(struct board *board, struct kvm_run *run, enum machine_state *state)
{
	return false;
}

/* The clock tells the host's time, and cannot be set. */
bool board_access(struct board *board, struct access *access)
{
	uint64_t offset = access->offset - TREE_CLOCK_BASE;

	if (offset >= TREE_CLOCK_SIZE)
		return tree_access(board->devices, access);
	access->value = offset == PL031_DATA ? (uint64_t)time(NULL) : offset == PL031_CONTROL;
	return true;
}
