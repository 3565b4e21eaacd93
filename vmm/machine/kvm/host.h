/*
 * What guests this host's CPU can have. The folder named for that CPU, chosen when the program is
 * linked, implements this header, and board.h, clock.h, cpu.h and irqchip.h.
 */
#pragma once

#include "arch/arch.h"

struct host_layout {
	const struct arch *arch;
	const char *arguments; /* for the kernel, before the user's */
	unsigned int max_cpus;
	uint64_t ram_base;
	uint64_t low_ram_limit; /* RAM beyond this size continues at `high_ram_base` */
	uint64_t high_ram_base;
	uint64_t virtio_base;
	uint64_t pci_window; /* below 4 GiB */
	unsigned int virtio_irq; /* of the first device; the others follow */
	unsigned int serial_irq;
};

extern const struct host_layout host_layout;

/* Fails, with the reason, if this /dev/kvm lacks something that a stock kernel needs. */
int host_probe(int kvm);

/* The argument of KVM_CREATE_VM for RAM that ends there, or -1 if the host cannot address it. */
int host_vm_type(int kvm, uint64_t ram_end);
