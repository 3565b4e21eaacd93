#include "vmm/machine/qemu/target.h"

#include <sys/utsname.h>

enum {
	PC,
	SP,
	FP,
	MODE,
	TASK,
	TASK_SWAPPED,
	ROOT,
	CONTROL,
	SYSTEM,
	LINK,
	VECTORS
};
enum {
	HYPERVISOR = VECTORS + 1, /* HCR_EL2, hgatp, EFER */
	TPIDR_EL2,
	TTBR1_EL2,
	TCR_EL2,
	SCTLR_EL2,
	VBAR_EL2
};

#define HCR_VM 1
#define HCR_TGE (1ULL << 27)
#define HCR_E2H (1ULL << 34)
#define PSTATE_LEVEL 0xc
#define PSTATE_EL2 0x8
#define PSTATE_32_BIT 0x10
#define PRIV_VIRTUAL 4

static void interpret_common(const uint64_t *values, struct vcpu_registers *out)
{
	*out = (struct vcpu_registers){
		.pc = values[PC],
		.sp = values[SP],
		.fp = values[FP],
		.link = values[LINK],
		.task = values[TASK],
		.task_swapped = values[TASK_SWAPPED],
		.vectors = values[VECTORS],
		.page_root = values[ROOT],
		.page_control = values[CONTROL],
		.system_control = values[SYSTEM],
	};
}

static enum vcpu_nesting nesting_of_arm64(const uint64_t *values)
{
	bool at_el2 = (values[MODE] & (PSTATE_LEVEL | PSTATE_32_BIT)) == PSTATE_EL2;

	if (values[HYPERVISOR] & HCR_E2H)
		return at_el2 || values[HYPERVISOR] & HCR_TGE ? NESTING_NONE : NESTING_CERTAIN;
	/* At EL2, KVM swaps the registers of EL1. Firmware there has no per-CPU base. */
	return values[HYPERVISOR] & HCR_VM || (at_el2 && values[TPIDR_EL2]) ? NESTING_POSSIBLE :
									      NESTING_NONE;
}

static void interpret_arm64(const uint64_t *values, struct vcpu_registers *out)
{
	interpret_common(values, out);
	out->user = !(values[MODE] & PSTATE_LEVEL) || (values[MODE] & PSTATE_32_BIT);
	out->nesting = nesting_of_arm64(values);
	if (!(values[HYPERVISOR] & HCR_E2H))
		return;
	/* With the host extensions, the kernel runs at EL2 and uses that level's registers. */
	out->task_swapped = values[TPIDR_EL2];
	out->vectors = values[VBAR_EL2];
	out->page_root = values[TTBR1_EL2];
	out->page_control = values[TCR_EL2];
	out->system_control = values[SCTLR_EL2];
}

static void interpret_riscv64(const uint64_t *values, struct vcpu_registers *out)
{
	interpret_common(values, out);
	out->user = (int64_t)out->pc >= 0 && out->page_root && !values[MODE];
	if (values[MODE] & PRIV_VIRTUAL)
		out->nesting = NESTING_CERTAIN;
	else if (values[HYPERVISOR])
		out->nesting = NESTING_POSSIBLE;
}

static void interpret_x86_64(const uint64_t *values, struct vcpu_registers *out)
{
	interpret_common(values, out);
	out->user = (values[MODE] & 3) == 3 && (out->system_control & 1);
	out->nesting = nesting_of_x86_64(values[HYPERVISOR], values[CONTROL]);
}

static const struct qemu_target targets[ARCH_COUNT] = {
	[ARCH_ARM64] = {
		.program = "qemu-system-aarch64",
		.package = "qemu-system-arm",
		.machine = "virt,gic-version=max",
		.architecture = "aarch64",
		.machine_family = "virt-*",
		.uefi_package = "qemu-efi-aarch64",
		.emulated_cpu = "neoverse-n1",
		.console = "ttyAMA0",
		.registers = { "pc", "sp", "x29", "cpsr", "SP_EL0", "TPIDR_EL1", "TTBR1_EL1",
			       "TCR_EL1", "SCTLR|SCTLR_EL1", "x30", "VBAR|VBAR_EL1", "HCR_EL2",
			       "TPIDR_EL2", "TTBR1_EL2", "TCR_EL2", "SCTLR_EL2", "VBAR_EL2" },
		.required_registers = VECTORS + 1,
		.interpret = interpret_arm64,
	},
	[ARCH_RISCV64] = {
		.program = "qemu-system-riscv64",
		.package = "qemu-system-misc or qemu-system-riscv",
		.machine = "virt",
		.architecture = "riscv64",
		.machine_family = "virt",
		.uefi_package = "qemu-efi-riscv64",
		.has_sbi = true,
		.emulated_cpu = "rv64",
		.console = "ttyS0",
		.registers = { "pc", "sp", "fp|s0", "priv", "tp", "sscratch", "satp", "", "", "ra",
			       "stvec", "hgatp" },
		.required_registers = ROOT + 1,
		.interpret = interpret_riscv64,
	},
	[ARCH_X86_64] = {
		.program = "qemu-system-x86_64",
		.package = "qemu-system-x86",
		.machine = "q35",
		.architecture = "x86_64",
		.machine_family = "pc-q35-*",
		.uefi_package = "ovmf",
		.has_bios = true,
		/* The additions make x86-64-v2, which some distributions are built for. */
		.emulated_cpu = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt",
		.console = "ttyS0",
		.firmware_end = 1 << 20,
		.registers = { "rip", "rsp", "rbp", "cs", "gs_base", "k_gs_base", "cr3", "cr4",
			       "cr0", "", "", "efer" },
		.required_registers = SYSTEM + 1,
		.interpret = interpret_x86_64,
	},
};

const struct qemu_target *target_of(const struct arch *arch)
{
	return &targets[arch->id];
}

const struct arch *target_native_arch(void)
{
	struct utsname host;

	return uname(&host) ? NULL : arch_find(host.machine);
}
