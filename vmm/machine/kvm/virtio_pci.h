/* The virtio-pci transport, without the legacy interface and with a plain interrupt line. */
#pragma once

#include "vmm/machine/kvm/pci.h"
#include "vmm/machine/kvm/virtio.h"

/* In the function's BAR: */
#define VIRTIO_PCI_COMMON_AT 0x000
#define VIRTIO_PCI_CAUSES_AT 0x100
#define VIRTIO_PCI_NOTIFY_AT 0x200 /* takes 16 bits, for every queue */
#define VIRTIO_PCI_CONFIG_AT 0x300

/* Puts the device into the bus's next slot. */
void virtio_pci_plug(struct pci_bus *bus, struct virtio_device *device);
