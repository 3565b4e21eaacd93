#include "vmm/machine/kvm/riscv64/harts.h"

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"
#include "vmm/machine/kvm/registers.h"
#include "vmm/machine/kvm/riscv64/register_ids.h"

/* KVM's numbers, which older headers lack. A register that the host lacks reads as 0. */
enum config_register {
	CONFIG_LETTERS = 0,
	CONFIG_ZICBOM_BLOCK = 1,
	CONFIG_ZICBOZ_BLOCK = 5,
	CONFIG_SATP_MODE = 6,
};

#define SATP_MODE_SV39 8
#define SATP_MODE_SV57 10
#define LETTERS_IN_ORDER "imafdcv"

/* Left out are those that need the advanced interrupt architecture or a hypervisor's help. */
/* clang-format off */
static const char *const extensions[] = {
	[7] = "svpbmt", "sstc", "svinval", "zihintpause", "zicbom", "zicboz", "zbb",
	[16] = "svnapot", "zba", "zbs", "zicntr", "zicsr", "zifencei", "zihpm",
	[24] = "zicond", "zbc", "zbkb", "zbkc", "zbkx", "zknd", "zkne", "zknh", "zkr", "zksed",
	"zksh", "zkt", "zvbb", "zvbc", "zvkb", "zvkg", "zvkned", "zvknha", "zvknhb", "zvksed",
	"zvksh", "zvkt", "zfh", "zfhmin", "zihintntl", "zvfh", "zvfhmin", "zfa", "ztso", "zacas",
	[55] = "zimop", "zca", "zcb", "zcd", "zcf", "zcmop", "zawrs",
};
/* clang-format on */

static uint64_t optional(const struct vcpu *vcpu, uint64_t group, uint64_t index)
{
	uint64_t value;

	return vcpu_get_register(vcpu, RISCV_REGISTER(group, index), &value) ? 0 : value;
}

/* Older kernels read one string, newer ones a list. */
static int describe_isa(const struct vcpu *vcpu, struct tree *tree)
{
	uint64_t letters = optional(vcpu, KVM_REG_RISCV_CONFIG, CONFIG_LETTERS);
	AUTO_BUFFER string = { 0 };
	AUTO_BUFFER list = { 0 };

	buffer_puts(&string, "rv64");
	for (const char *letter = LETTERS_IN_ORDER; *letter; letter++) {
		if (letters & (1ULL << (*letter - 'a'))) {
			buffer_putc(&string, *letter);
			buffer_append(&list, (char[]){ *letter, 0 }, 2);
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(extensions); i++) {
		if (extensions[i] && optional(vcpu, KVM_REG_RISCV_ISA_EXT, i)) {
			buffer_printf(&string, "_%s", extensions[i]);
			buffer_append(&list, extensions[i], strlen(extensions[i]) + 1);
		}
	}
	if (string.failed || list.failed || !letters)
		return error_set("cannot describe the instruction set of hart %u", vcpu->index);
	tree_string(tree, "riscv,isa", buffer_text(&string));
	tree_string(tree, "riscv,isa-base", "rv64i");
	tree_bytes(tree, "riscv,isa-extensions", list.data, list.size);
	return 0;
}

static void describe_memory_system(const struct vcpu *vcpu, struct tree *tree)
{
	static const char *const modes[] = { "riscv,sv39", "riscv,sv48", "riscv,sv57" };
	uint64_t mode = optional(vcpu, KVM_REG_RISCV_CONFIG, CONFIG_SATP_MODE);
	uint32_t managed = (uint32_t)optional(vcpu, KVM_REG_RISCV_CONFIG, CONFIG_ZICBOM_BLOCK);
	uint32_t zeroed = (uint32_t)optional(vcpu, KVM_REG_RISCV_CONFIG, CONFIG_ZICBOZ_BLOCK);

	if (mode >= SATP_MODE_SV39 && mode <= SATP_MODE_SV57)
		tree_string(tree, "mmu-type", modes[mode - SATP_MODE_SV39]);
	if (managed)
		TREE_CELLS(tree, "riscv,cbom-block-size", managed);
	if (zeroed)
		TREE_CELLS(tree, "riscv,cboz-block-size", zeroed);
}

static int describe_hart(const struct vcpu *vcpu, struct tree *tree)
{
	tree_begin(tree, "cpu@%x", vcpu->index);
	tree_string(tree, "device_type", "cpu");
	tree_string(tree, "compatible", "riscv");
	TREE_CELLS(tree, "reg", vcpu->index);
	if (describe_isa(vcpu, tree))
		return -1;
	describe_memory_system(vcpu, tree);
	tree_begin(tree, "interrupt-controller");
	tree_string(tree, "compatible", "riscv,cpu-intc");
	TREE_CELLS(tree, "#interrupt-cells", 1);
	tree_bytes(tree, "interrupt-controller", "", 0);
	TREE_CELLS(tree, "phandle", HART_PHANDLE(vcpu->index));
	tree_end(tree);
	tree_end(tree);
	return 0;
}

int harts_describe(const struct vm *vm, struct tree *tree)
{
	uint64_t frequency;

	if (vcpu_get_register(&vm->vcpus[0], TIMER_REGISTER(frequency), &frequency))
		return -1;
	tree_begin(tree, "cpus");
	TREE_CELLS(tree, "#address-cells", 1);
	TREE_CELLS(tree, "#size-cells", 0);
	TREE_CELLS(tree, "timebase-frequency", (uint32_t)frequency);
	for (unsigned int i = 0; i < vm->cpus; i++)
		if (describe_hart(&vm->vcpus[i], tree))
			return -1;
	tree_end(tree);
	return 0;
}
