/* A guest that writes anything to the rings and the registers of each virtio device, by both
 * transports, and to its PCI bus. */
#include <string.h>
#include <unistd.h>

#include "tests/support/virtio_driver.h"
#include "vmm/base/util.h"

#define DISK_SIZE 65536

enum action {
	ACCESS,
	ACCESS_BAR,
	ACCESS_CONFIG,
	SCRIBBLE,
	DESCRIBE,
	OFFER,
	RECEIVE,
	RESTART,
	ACTIONS
};

struct step {
	uint8_t action;
	uint8_t choice;
	uint16_t place;
	uint32_t value;
};

static int wire;

/* Addresses come mostly from both ends of RAM, where random ones would rarely fall. */
static struct vring_desc descriptor_of(const struct step *step)
{
	const uint64_t bases[] = { DRIVER_DATA, DRIVER_RAM_BASE - 128,
				   DRIVER_RAM_BASE + DRIVER_RAM_SIZE - 128, UINT64_MAX - 128 };

	return (struct vring_desc){ .addr = bases[step->place >> 14] + (step->place & 0xff),
				    .len = step->value,
				    .flags = step->place >> 8 & 7,
				    .next = step->choice >> 4 };
}

enum {
	REBOOT = 1,
	BY_PCI = 2,
	BY_MMIO = 4,
};

static void restart(struct driver *driver, uint8_t choice)
{
	if (choice & REBOOT)
		driver_reboot(driver);
	if (choice & BY_PCI)
		driver_start_by_pci(driver);
	if (choice & BY_MMIO)
		driver_start(driver);
}

static void take(struct driver *driver, const struct step *step)
{
	struct driver_queue *queue = &driver->ram->queues[step->choice & 1];
	struct access access = { step->place % PCI_BAR_SIZE, step->value,
				 (step->choice >> 3 & 7) + 1, step->choice & 4 };
	size_t scribbled = step->place % (sizeof(*driver->ram) - sizeof(step->value));

	switch (step->action % ACTIONS) {
	case ACCESS:
		virtio_mmio_access(driver->device, &access);
		break;
	case ACCESS_BAR:
		access.offset = (driver->bar ?: DRIVER_BAR) + step->place % (2 * PCI_BAR_SIZE);
		pci_access_memory(&driver->bus, &access);
		break;
	case ACCESS_CONFIG:
		/* The bridge, the device, an empty slot, or anywhere. */
		access.offset = step->choice >> 6 == 3 ?
					step->value :
					(step->choice >> 6) * DRIVER_SLOT +
						step->place % (2 * PCI_CFG_SPACE_SIZE);
		pci_access_config(&driver->bus, &access);
		break;
	case SCRIBBLE:
		memcpy(driver->memory.bytes + scribbled, &step->value, sizeof(step->value));
		break;
	case DESCRIBE:
		queue->descriptors[(step->choice >> 1) % DRIVER_QUEUE_SIZE] = descriptor_of(step);
		break;
	case OFFER:
		queue->offered++;
		virtio_serve(driver->device);
		break;
	case RECEIVE:
		if (write(wire, driver->ram->data, step->place % sizeof(driver->ram->data)) >= 0)
			virtio_serve(driver->device);
		break;
	default:
		restart(driver, step->choice);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct driver *drivers[3];
	struct step step;

	if (!drivers[0]) {
		drivers[0] = driver_create(driver_open_disk(DISK_SIZE));
		drivers[1] = driver_create(driver_open_card(&wire));
		drivers[2] = driver_create(virtio_rng_open());
	}
	for (size_t i = 0; i < ARRAY_SIZE(drivers); i++) {
		memset(drivers[i]->ram, 0, sizeof(*drivers[i]->ram));
		restart(drivers[i], REBOOT | (size & 1 ? BY_PCI : BY_MMIO));
		for (size_t at = 0; at + sizeof(step) <= size; at += sizeof(step))
			take(drivers[i], memcpy(&step, data + at, sizeof(step)));
	}
	while (read(wire, &step, sizeof(step)) >= 0)
		;
	return 0;
}
