/* Cloud kernels learn of CPUs, interrupts and devices from ACPI alone. */
#pragma once

#include "vmm/machine/kvm/devices.h"
#include "vmm/machine/kvm/vm.h"

/* Writes hardware-reduced ACPI tables, whose root pointer lies at PC_ACPI_BASE. */
int acpi_write(const struct vm *vm, const struct devices *devices);
