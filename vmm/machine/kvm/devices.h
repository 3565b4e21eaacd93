/* A guest's console and virtio devices: where they are, and the threads that serve them. */
#pragma once

#include "vmm/machine/kvm/irqchip.h"
#include "vmm/machine/kvm/serial.h"
#include "vmm/machine/kvm/virtio_mmio.h"
#include "vmm/machine/kvm/virtio_pci.h"

/* With the network and the random numbers, these fill the free pins of x86's I/O APIC. */
#define DEVICES_MAX_DISKS 16
#define DEVICES_MAX_VIRTIO (DEVICES_MAX_DISKS + 2)
#define DEVICES_VIRTIO_STRIDE 0x1000

struct device_slot {
	struct virtio_device *device;
	uint64_t address; /* for virtio-mmio */
	unsigned int pci_slot;
	pthread_t thread;
	bool started;
	_Atomic bool closing;
};

struct devices {
	struct serial serial;
	struct device_slot slots[DEVICES_MAX_VIRTIO];
	unsigned int count;
	struct pci_bus bus;
	_Atomic enum virtio_transport transport;

	/* Of one boot: */
	int vm_fd;
	struct irqchip *irqchip;
};

/* Fails, with the reason, if the configuration needs a device that we lack. */
int devices_check(const struct machine_config *config);

/* Close them even if this fails. */
int devices_open(struct devices *devices, const struct guest_memory *memory,
		 const struct machine_config *config);
void devices_close(struct devices *devices);

/* Wires them to a new KVM VM, which then notifies them without leaving the kernel. */
void devices_connect(struct devices *devices, int vm_fd, struct irqchip *irqchip);

/* Afterwards no device touches RAM or raises an interrupt until the guest sets it up again. */
void devices_reset(struct devices *devices);

/* Serves an access whose `offset` is a guest-physical address, if it belongs to a virtio device. */
bool devices_access(struct devices *devices, struct access *access);
