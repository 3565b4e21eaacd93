/*
 * Facts about a guest CPU. There is one constant descriptor per architecture, all are linked, and
 * the guest chooses among them at run time. Nothing under arch/ does I/O.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/address.h"

enum arch_id {
	ARCH_ARM64,
	ARCH_RISCV64,
	ARCH_X86_64,
	ARCH_COUNT,
};

/* A vCPU that runs a VM of the guest's own shows the registers of that VM. */
enum vcpu_nesting {
	NESTING_NONE,
	NESTING_POSSIBLE, /* it is set up for such VMs, and nothing shows whether it is in one */
	NESTING_CERTAIN,
};

/* What tracing and unwinding need of a stopped vCPU. A register that a CPU lacks is 0. */
struct vcpu_registers {
	gva_t pc;
	gva_t sp;
	gva_t fp; /* x29, s0, rbp */
	gva_t link; /* x30, ra */
	uint64_t task; /* SP_EL0, tp, the GS base */
	uint64_t task_swapped; /* TPIDR_EL1, sscratch, the kernel GS base */
	gva_t vectors; /* VBAR_EL1, stvec, the IDT base; 0 if the machine cannot tell */
	uint64_t page_root; /* TTBR1_EL1, satp, CR3 */
	uint64_t page_control; /* TCR_EL1, none, CR4 */
	uint64_t system_control; /* SCTLR_EL1, none, CR0 */
	bool user; /* it was running user code */
	bool booting; /* the first vCPU, in firmware or a loader; only where a machine `loses_inits`
		       */
	enum vcpu_nesting nesting;
};

/* From an x86-64 CPU's EFER and CR4. */
enum vcpu_nesting nesting_of_x86_64(uint64_t efer, uint64_t control);

struct arch {
	enum arch_id id;
	const char *name; /* arm64, riscv64, x86_64 */
	unsigned int argument_registers;

	const struct arch_callsites *callsites;

	const struct arch_paging *paging;
	const struct arch_convention *convention;
	const struct arch_code *code;

	const struct arch_boot *boot;
};

extern const struct arch arch_arm64, arch_riscv64, arch_x86_64;

const struct arch *arch_get(enum arch_id id);

/* Also knows aarch64, amd64 and x86-64. NULL for any other name. */
const struct arch *arch_find(const char *name);
