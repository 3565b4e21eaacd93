/* A guest's side of one virtio device, with a little RAM, for unit tests and fuzzing. */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_pci.h>

#include "vmm/machine/kvm/virtio_mmio.h"
#include "vmm/machine/kvm/virtio_pci.h"

#define DRIVER_RAM_BASE 0x40000000
#define DRIVER_RAM_SIZE (2 * VIRTQUEUE_MAX_SEGMENT)
#define DRIVER_QUEUE_SIZE 8
#define DRIVER_BAR 0x30000000
#define DRIVER_SLOT (1U << PCI_SLOT_SHIFT)

/* The start of RAM. */
struct driver_ram {
	struct driver_queue {
		_Alignas(VRING_DESC_ALIGN_SIZE) struct vring_desc descriptors[DRIVER_QUEUE_SIZE];
		uint16_t available_flags, offered, available[DRIVER_QUEUE_SIZE];
		uint16_t used_flags, completed;
		struct vring_used_elem used[DRIVER_QUEUE_SIZE];
	} queues[VIRTIO_MAX_QUEUES];
	uint8_t data[4096];
};

#define DRIVER_DATA (DRIVER_RAM_BASE + offsetof(struct driver_ram, data))

struct driver {
	struct virtio_device *device;
	struct guest_memory memory;
	struct driver_ram *ram;
	_Atomic enum virtio_transport transport;
	struct pci_bus bus;
	uint64_t bar; /* as the bus last reported it */
};

/* Takes over the device, and starts it by virtio-mmio. */
struct driver *driver_create(struct virtio_device *device);
void driver_destroy(struct driver *driver);

/* Resets the device, accepts all its features and sets up its queues. */
void driver_start(struct driver *driver);

/* The same by virtio-pci, with the BAR at DRIVER_BAR. */
void driver_start_by_pci(struct driver *driver);

/* Puts the device and the bus back as a guest finds them when it boots. */
void driver_reboot(struct driver *driver);

/* Of the device's PCI function. Where no BAR answers, a read gives all ones. */
uint64_t driver_config_read(struct driver *driver, uint64_t offset, unsigned int size);
void driver_config_write(struct driver *driver, uint64_t offset, unsigned int size, uint32_t value);
uint64_t driver_bar_read(struct driver *driver, uint64_t offset, unsigned int size);
void driver_bar_write(struct driver *driver, uint64_t offset, unsigned int size, uint32_t value);

/* Of its virtio-mmio window. */
uint32_t driver_read(struct driver *driver, uint64_t offset);
void driver_write(struct driver *driver, uint64_t offset, uint32_t value);

/* Puts these descriptors first in the table, offers the chain at 0 and lets the device serve. */
void driver_offer(struct driver *driver, unsigned int queue, const struct vring_desc *descriptors,
		  size_t count);

/* A disk on a nameless file of zeros. */
struct virtio_device *driver_open_disk(size_t size);

/* A network card whose wire is the returned datagram socket. */
struct virtio_device *driver_open_card(int *wire);
