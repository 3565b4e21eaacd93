/*
 * One PCI bus: a host bridge in slot 0, and in each further slot one function with one memory BAR
 * and interrupt pin A. There is no firmware, so the guest places the BARs. Safe from any thread.
 */
#pragma once

#include <linux/pci_regs.h>
#include <pthread.h>

#include "vmm/machine/kvm/device.h"

#define PCI_SLOTS 32
#define PCI_PIN_A 1
#define PCI_BAR_SIZE 0x1000
#define PCI_WINDOW_SIZE (1U << 24) /* a BAR answers only within the bus's window */

/* Configuration space is addressed as ECAM has it. */
#define PCI_FUNCTION_SHIFT 12
#define PCI_SLOT_SHIFT 15
#define PCI_CONFIG_SIZE (PCI_SLOTS << PCI_SLOT_SHIFT)

struct pci_identity {
	uint16_t vendor;
	uint16_t device;
	uint16_t subsystem;
	uint16_t class;
};

/* What stands behind a function. */
struct pci_ops {
	void (*access_bar)(void *device, struct access *access);
	/* Whether this read of its configuration is to give 0. */
	bool (*hides)(void *device, const struct access *access);
	/* The guest has taken bus mastering away. */
	void (*stop_dma)(void *device);
};

struct pci_function {
	const struct pci_ops *ops; /* NULL for the host bridge */
	void *device;
	uint8_t config[PCI_CFG_SPACE_SIZE];
	_Atomic uint64_t bar; /* where it answers, or 0 */
};

struct pci_bus {
	uint64_t window;
	/* Told when a function's `bar` changes. */
	void (*moved)(void *context, void *device, uint64_t from, uint64_t to);
	void *context;

	pthread_mutex_t lock; /* for configuration space */
	struct pci_function slots[PCI_SLOTS];
	unsigned int count;
};

/* Once the first three members are set. */
void pci_init(struct pci_bus *bus);

/* Before the guest runs. The caller may add capabilities to the result's `config`. */
struct pci_function *pci_plug(struct pci_bus *bus, const struct pci_identity *identity,
			      const struct pci_ops *ops, void *device);

void pci_reset(struct pci_bus *bus);
void pci_access_config(struct pci_bus *bus, struct access *access);

/* Serves an access whose `offset` is a guest-physical address, if a BAR is there. */
bool pci_access_memory(struct pci_bus *bus, struct access *access);
