/* What differs between QEMU's emulators, one for each architecture. */
#pragma once

#include "arch/arch.h"

#define TARGET_MAX_REGISTERS 20

struct qemu_target {
	const char *program;
	const char *package; /* Debian's */
	const char *machine;
	/* The CPU and the board, as firmware descriptors name them. */
	const char *architecture;
	const char *machine_family;
	const char *uefi_package; /* Debian's */
	bool has_bios;
	bool has_sbi; /* -bios names it, and UEFI comes on top */
	const char *emulated_cpu;
	const char *console;
	/* RAM below this holds firmware that expects to survive a reset. */
	uint64_t firmware_end;

	/* The gdbstub's names, up to a NULL; "A|B" is whichever exists. */
	const char *registers[TARGET_MAX_REGISTERS];
	size_t required_registers; /* the first so many; the others are 0 where they are missing */
	void (*interpret)(const uint64_t *values, struct vcpu_registers *out);
};

const struct qemu_target *target_of(const struct arch *arch);

/* The host's own CPU; NULL if we trace no such guests. */
const struct arch *target_native_arch(void);
