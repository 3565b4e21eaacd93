/*
 * Virtio devices, whatever their transport. vCPUs use the registers while one other thread serves
 * the queues. A driver that breaks the rules stops its device until it resets it.
 */
#pragma once

#include <pthread.h>

#include "vmm/machine/kvm/device.h"
#include "vmm/machine/kvm/virtqueue.h"

#define VIRTIO_CONFIG_SIZE 16
#define VIRTIO_MAX_QUEUES 2

struct virtio_device;

/*
 * Each device is offered on both. The first driver to look gets all of a machine's devices, so that
 * they keep their order, and the other finds none until the next boot.
 */
enum virtio_transport {
	VIRTIO_UNCLAIMED,
	VIRTIO_BY_MMIO,
	VIRTIO_BY_PCI,
};

/* The registers that the transports have in common. Features come in pages of 32. */
enum virtio_register {
	VIRTIO_OFFERED_PAGE,
	VIRTIO_OFFERED,
	VIRTIO_ACCEPTED_PAGE,
	VIRTIO_ACCEPTED,
	VIRTIO_STATUS,
	VIRTIO_QUEUE_SELECTED,
	/* Of the selected queue: */
	VIRTIO_QUEUE_MAX_SIZE,
	VIRTIO_QUEUE_SIZE,
	VIRTIO_QUEUE_READY,
	VIRTIO_DESCRIPTORS_LOW,
	VIRTIO_DESCRIPTORS_HIGH,
	VIRTIO_AVAILABLE_LOW,
	VIRTIO_AVAILABLE_HIGH,
	VIRTIO_USED_LOW,
	VIRTIO_USED_HIGH,
};

/* Where a transport has one of them. */
struct virtio_place {
	uint16_t offset;
	uint8_t size;
	enum virtio_register name;
};

/* Why the interrupt is raised. */
#define VIRTIO_CAUSE_QUEUE (1U << 0)
#define VIRTIO_CAUSE_CONFIG (1U << 1)

enum virtio_outcome {
	VIRTIO_FAULT = -1, /* the error is set */
	VIRTIO_DONE,
	VIRTIO_LATER, /* offer the chain again when `fd` is readable */
};

struct virtio_type {
	uint32_t id;
	unsigned int queues;
	/* May use up the chain's segments. Sets `written` if it writes to them. */
	enum virtio_outcome (*serve)(struct virtio_device *device, unsigned int queue,
				     struct chain *chain, size_t *written);
};

/* What the driver has set up. A reset undoes it. */
struct virtio_driver {
	uint64_t features;
	uint32_t offered_page;
	uint32_t accepted_page;
	uint32_t selected;
	struct virtqueue queues[VIRTIO_MAX_QUEUES];
};

struct virtio_device {
	const struct virtio_type *type;
	char name[20];
	int fd; /* the disk or the tap, or -1 */
	uint64_t features;
	uint8_t config[VIRTIO_CONFIG_SIZE];
	int wakeup; /* an eventfd that counts the driver's notifications */

	/* The machine sets these three before the first access. */
	_Atomic enum virtio_transport *transport;
	const struct guest_memory *memory;
	struct irq_line irq;

	pthread_mutex_t driver_lock; /* held while a request is served */
	struct virtio_driver driver;
	uint32_t status;
	unsigned int complaints;

	pthread_mutex_t irq_lock; /* apart, so that an interrupt handler never waits for a disk */
	uint32_t causes;
};

/* Each of these takes over its descriptor, even when it fails. */
struct virtio_device *virtio_create(const struct virtio_type *type, const char *name, int fd);
struct virtio_device *virtio_net_create(int tap, const char *name);

/* Locks the image against other writers, and a writable one against readers too. */
struct virtio_device *virtio_block_open(const struct machine_disk *disk, unsigned int index);
struct virtio_device *virtio_net_open(const char *tap_name);
struct virtio_device *virtio_rng_open(void);
void virtio_destroy(struct virtio_device *device);

/* Says whether this transport has the device, which it gets if none had. */
bool virtio_claim(struct virtio_device *device, enum virtio_transport transport);

/* Serves an access if it is to one of these places, and says whether it was. */
bool virtio_access(struct virtio_device *device, const struct virtio_place *places, size_t count,
		   struct access *access);

/* For an access at or above `start`, where the transport has the device's `config`. */
void virtio_access_config(const struct virtio_device *device, uint64_t start,
			  struct access *access);

/* Returns the VIRTIO_CAUSE_* bits as they were, and clears these. */
uint32_t virtio_take_causes(struct virtio_device *device, uint32_t cleared);

void virtio_notify(struct virtio_device *device);
void virtio_reset(struct virtio_device *device);

/*
 * Serves a bounded number of chains, and signals `wakeup` if more may be left. Returns whether a
 * chain waits for `fd` to become readable.
 */
bool virtio_serve(struct virtio_device *device);

/* Says whether to log a failure. A guest can cause them for ever, and must not fill our log. */
bool virtio_may_complain(struct virtio_device *device);
