#include "tests/support/virtio_driver.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/file.h"

static void ignore_irq(void *context, unsigned int number, bool level)
{
}

static void note_bar(void *context, void *device, uint64_t from, uint64_t to)
{
	struct driver *driver = context;

	assert(from == driver->bar && (!to || to - DRIVER_BAR < PCI_WINDOW_SIZE));
	driver->bar = to;
}

struct driver *driver_create(struct virtio_device *device)
{
	struct driver *driver = allocate(1, sizeof(*driver));

	assert(driver && device);
	/* From the heap, so that a sanitizer sees an overrun. */
	driver->ram = allocate(1, DRIVER_RAM_SIZE);
	driver->memory = (struct guest_memory){
		.ranges = { { GPA(DRIVER_RAM_BASE), DRIVER_RAM_SIZE } },
		.count = 1,
		.bytes = (uint8_t *)driver->ram,
	};
	driver->device = device;
	device->memory = &driver->memory;
	device->irq.set = ignore_irq;
	device->transport = &driver->transport;
	driver->bus =
		(struct pci_bus){ .window = DRIVER_BAR, .moved = note_bar, .context = driver };
	pci_init(&driver->bus);
	virtio_pci_plug(&driver->bus, device);
	driver_start(driver);
	return driver;
}

void driver_destroy(struct driver *driver)
{
	virtio_destroy(driver->device);
	free(driver->ram);
	free(driver);
}

uint32_t driver_read(struct driver *driver, uint64_t offset)
{
	struct access access = { offset, 0, sizeof(uint32_t), false };

	virtio_mmio_access(driver->device, &access);
	return (uint32_t)access.value;
}

void driver_write(struct driver *driver, uint64_t offset, uint32_t value)
{
	virtio_mmio_access(driver->device, &(struct access){ offset, value, sizeof(value), true });
}

static void start_queue(struct driver *driver, unsigned int index)
{
	uint32_t at = DRIVER_RAM_BASE + index * sizeof(struct driver_queue);

	driver_write(driver, VIRTIO_MMIO_QUEUE_SEL, index);
	driver_write(driver, VIRTIO_MMIO_QUEUE_NUM, DRIVER_QUEUE_SIZE);
	driver_write(driver, VIRTIO_MMIO_QUEUE_DESC_LOW, at);
	driver_write(driver, VIRTIO_MMIO_QUEUE_AVAIL_LOW,
		     at + offsetof(struct driver_queue, available_flags));
	driver_write(driver, VIRTIO_MMIO_QUEUE_USED_LOW,
		     at + offsetof(struct driver_queue, used_flags));
	driver_write(driver, VIRTIO_MMIO_QUEUE_READY, 1);
}

void driver_start(struct driver *driver)
{
	driver_write(driver, VIRTIO_MMIO_STATUS, 0);
	memset(driver->ram->queues, 0, sizeof(driver->ram->queues));
	for (uint32_t page = 0; page < 2; page++) {
		driver_write(driver, VIRTIO_MMIO_DEVICE_FEATURES_SEL, page);
		driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES_SEL, page);
		driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES,
			     driver_read(driver, VIRTIO_MMIO_DEVICE_FEATURES));
	}
	for (unsigned int index = 0; index < VIRTIO_MAX_QUEUES; index++)
		start_queue(driver, index);
	driver_write(driver, VIRTIO_MMIO_STATUS,
		     VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
}

void driver_reboot(struct driver *driver)
{
	virtio_reset(driver->device);
	pci_reset(&driver->bus);
	driver->transport = VIRTIO_UNCLAIMED;
}

uint64_t driver_config_read(struct driver *driver, uint64_t offset, unsigned int size)
{
	struct access access = { DRIVER_SLOT + offset, 0, size, false };

	pci_access_config(&driver->bus, &access);
	return access.value;
}

void driver_config_write(struct driver *driver, uint64_t offset, unsigned int size, uint32_t value)
{
	pci_access_config(&driver->bus,
			  &(struct access){ DRIVER_SLOT + offset, value, size, true });
}

uint64_t driver_bar_read(struct driver *driver, uint64_t offset, unsigned int size)
{
	struct access access = { DRIVER_BAR + offset, 0, size, false };

	return pci_access_memory(&driver->bus, &access) ? access.value : UINT64_MAX;
}

void driver_bar_write(struct driver *driver, uint64_t offset, unsigned int size, uint32_t value)
{
	pci_access_memory(&driver->bus, &(struct access){ DRIVER_BAR + offset, value, size, true });
}

static void start_queue_by_pci(struct driver *driver, unsigned int index)
{
	uint32_t at = DRIVER_RAM_BASE + index * sizeof(struct driver_queue);

	driver_bar_write(driver, VIRTIO_PCI_COMMON_Q_SELECT, 2, index);
	driver_bar_write(driver, VIRTIO_PCI_COMMON_Q_SIZE, 2, DRIVER_QUEUE_SIZE);
	driver_bar_write(driver, VIRTIO_PCI_COMMON_Q_DESCLO, 4, at);
	driver_bar_write(driver, VIRTIO_PCI_COMMON_Q_AVAILLO, 4,
			 at + offsetof(struct driver_queue, available_flags));
	driver_bar_write(driver, VIRTIO_PCI_COMMON_Q_USEDLO, 4,
			 at + offsetof(struct driver_queue, used_flags));
	driver_bar_write(driver, VIRTIO_PCI_COMMON_Q_ENABLE, 2, 1);
}

void driver_start_by_pci(struct driver *driver)
{
	driver_config_write(driver, PCI_BASE_ADDRESS_0, 4, DRIVER_BAR);
	driver_config_write(driver, PCI_COMMAND, 2, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
	driver_bar_write(driver, VIRTIO_PCI_COMMON_STATUS, 1, 0);
	memset(driver->ram->queues, 0, sizeof(driver->ram->queues));
	for (uint32_t page = 0; page < 2; page++) {
		driver_bar_write(driver, VIRTIO_PCI_COMMON_DFSELECT, 4, page);
		driver_bar_write(driver, VIRTIO_PCI_COMMON_GFSELECT, 4, page);
		driver_bar_write(driver, VIRTIO_PCI_COMMON_GF, 4,
				 driver_bar_read(driver, VIRTIO_PCI_COMMON_DF, 4));
	}
	for (unsigned int index = 0; index < VIRTIO_MAX_QUEUES; index++)
		start_queue_by_pci(driver, index);
	driver_bar_write(driver, VIRTIO_PCI_COMMON_STATUS, 1,
			 VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
}

void driver_offer(struct driver *driver, unsigned int queue, const struct vring_desc *descriptors,
		  size_t count)
{
	memcpy(driver->ram->queues[queue].descriptors, descriptors, count * sizeof(*descriptors));
	driver->ram->queues[queue].offered++;
	virtio_serve(driver->device);
}

struct virtio_device *driver_open_disk(size_t size)
{
	AUTO_CLOSE file = memfd_create("disk", MFD_CLOEXEC);
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	if (ftruncate(file, (off_t)size))
		return NULL;
	return virtio_block_open(&(struct machine_disk){ path, false, DISK_RAW }, 0);
}

struct virtio_device *driver_open_card(int *wire)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair))
		return NULL;
	*wire = pair[1];
	return virtio_net_create(pair[0], "tap0");
}
