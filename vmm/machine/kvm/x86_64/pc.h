/* The small PC that an x86-64 guest sees, and the parts that build it. */
#pragma once

#include "vmm/machine/kvm/host.h"

#define PC_SERIAL_PORT 0x3f8
#define PC_SLEEP_CONTROL_PORT 0x600
#define PC_SLEEP_STATUS_PORT 0x601
#define PC_RESET_PORT 0x602
#define PC_SLEEP_TYPE_OFF 5
#define PC_RESET_VALUE 1

#define PC_LOW_RAM_END 0xa0000
#define PC_ACPI_BASE 0xe0000
#define PC_RESET_VECTOR 0xffff0
#define PC_HIGH_RAM_BASE 0x100000
#define PC_IO_APIC_BASE 0xfec00000
#define PC_IO_APIC_PINS 24
#define PC_LOCAL_APIC_BASE 0xfee00000

/* kvmclock, and the host's TSC at the same instant. */
struct clock_reading {
	uint64_t nanoseconds;
	uint64_t ticks;
};

struct host {
	_Atomic uint32_t pci_address;
	bool clock_saved;
	struct clock_reading clock;
	uint64_t tsc_offsets[]; /* one for each vCPU */
};

/* Writes hardware-reduced ACPI tables, whose root pointer lies at PC_ACPI_BASE. */
int acpi_write(struct vm *vm);

/* Gives each vCPU its CPUID and the MSRs that firmware would set. */
int cpus_set_up(struct vm *vm);

/* Loads a bzImage and points vCPU 0 at its 32-bit entry. */
int bzimage_load(struct vm *vm, const struct boot_files *files);
