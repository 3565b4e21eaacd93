/*
 * The registers of a riscv64 vCPU under KVM. QEMU's gdbstub shows none of them, and its monitor
 * none of the supervisor's, so the root of the page tables is inferred from the kernel's image in
 * RAM.
 */
#pragma once

#include "vmm/machine/machine.h"
#include "vmm/machine/qemu/monitor.h"

/* Tables that map a kernel image, and themselves within it. Zeroed, there are none yet. */
struct image_tables {
	uint64_t satp;
	gpa_t image;
	gva_t mapped_at;
};

/*
 * `dump` is the text of `info registers`. `tables` are looked for again when they no longer hold.
 * Fails if RAM has two kernels with tables, since nothing tells which one runs.
 */
int riscv_kvm_registers(struct machine *machine, json_object *dump, struct image_tables *tables,
			struct vcpu_registers *out);
