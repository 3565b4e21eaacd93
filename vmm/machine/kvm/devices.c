#include "vmm/machine/kvm/devices.h"

#include <linux/kvm.h>
#include <linux/virtio_mmio.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/child.h"
#include "vmm/machine/kvm/host.h"

#define TAP_PREFIX "tap="

_Static_assert(1 + DEVICES_MAX_VIRTIO <= PCI_SLOTS, "every device has a slot");

int devices_check(const struct machine_config *config)
{
	for (size_t i = 0; i < config->disk_count; i++)
		if (config->disks[i].format == DISK_QCOW2)
			return error_of(ERROR_UNSUPPORTED,
					"disk '%s' is qcow2, and our VMM takes only raw images",
					config->disks[i].path);
	if (config->disk_count > DEVICES_MAX_DISKS)
		return error_of(ERROR_UNSUPPORTED, "our VMM takes at most %d disks, not %zu",
				DEVICES_MAX_DISKS, config->disk_count);
	if (config->net && strncmp(config->net, TAP_PREFIX, strlen(TAP_PREFIX)) != 0)
		return error_of(ERROR_UNSUPPORTED, "our VMM's only network is --net tap=NAME");
	return 0;
}

static void set_irq(void *context, unsigned int number, bool level)
{
	const struct devices *devices = context;

	irqchip_set(devices->irqchip, number, level);
}

/* Where this fails, the guest's store comes to us and signals the same descriptor. */
static void set_shortcut(const struct devices *devices, const struct virtio_device *device,
			 uint64_t address, uint32_t size, uint32_t flags)
{
	struct kvm_ioeventfd shortcut = {
		.addr = address, .len = size, .fd = device->wakeup, .flags = flags
	};

	ioctl(devices->vm_fd, KVM_IOEVENTFD, &shortcut);
}

static void follow_bar(void *devices, void *device, uint64_t from, uint64_t to)
{
	if (from)
		set_shortcut(devices, device, from + VIRTIO_PCI_NOTIFY_AT, sizeof(uint16_t),
			     KVM_IOEVENTFD_FLAG_DEASSIGN);
	if (to)
		set_shortcut(devices, device, to + VIRTIO_PCI_NOTIFY_AT, sizeof(uint16_t), 0);
}

static void *serve(void *argument)
{
	struct device_slot *slot = argument;
	struct virtio_device *device = slot->device;
	struct pollfd fds[] = { { device->wakeup, POLLIN, 0 }, { -1, POLLIN, 0 } };

	while (!slot->closing) {
		poll(fds, ARRAY_SIZE(fds), -1);
		if (fds[0].revents)
			eventfd_read(device->wakeup, &(eventfd_t){ 0 });
		fds[1].fd = virtio_serve(device) ? device->fd : -1;
	}
	return NULL;
}

static int add(struct devices *devices, const struct guest_memory *memory,
	       struct virtio_device *device)
{
	if (!device)
		return -1;

	unsigned int index = devices->count++;
	struct device_slot *slot = &devices->slots[index];

	device->transport = &devices->transport;
	device->memory = memory;
	device->irq = (struct irq_line){ set_irq, devices, host_layout.virtio_irq + index, false };
	slot->device = device;
	slot->address = host_layout.virtio_base + (uint64_t)index * DEVICES_VIRTIO_STRIDE;
	slot->pci_slot = devices->bus.count;
	virtio_pci_plug(&devices->bus, device);
	slot->started = !child_thread(&slot->thread, device->name, serve, slot);
	return slot->started ? 0 : -1;
}

int devices_open(struct devices *devices, const struct guest_memory *memory,
		 const struct machine_config *config)
{
	struct serial *serial = &devices->serial;

	devices->bus = (struct pci_bus){ .window = host_layout.pci_window,
					 .moved = follow_bar,
					 .context = devices };
	pci_init(&devices->bus);
	for (unsigned int i = 0; i < config->disk_count; i++)
		if (add(devices, memory, virtio_block_open(&config->disks[i], i)))
			return -1;
	if (config->net && add(devices, memory, virtio_net_open(config->net + strlen(TAP_PREFIX))))
		return -1;
	if (add(devices, memory, virtio_rng_open()))
		return -1;
	serial->irq = (struct irq_line){ set_irq, devices, host_layout.serial_irq, false };
	return serial_open(serial, config->console_in, config->console_out);
}

void devices_close(struct devices *devices)
{
	for (unsigned int i = 0; i < devices->count; i++) {
		struct device_slot *slot = &devices->slots[i];

		slot->closing = true;
		virtio_notify(slot->device);
		if (slot->started)
			pthread_join(slot->thread, NULL);
		virtio_destroy(slot->device);
	}
	console_close(&devices->serial.console);
}

void devices_connect(struct devices *devices, int vm_fd, struct irqchip *irqchip)
{
	devices->vm_fd = vm_fd;
	devices->irqchip = irqchip;
	for (unsigned int i = 0; i < devices->count; i++) {
		const struct device_slot *slot = &devices->slots[i];

		set_shortcut(devices, slot->device, slot->address + VIRTIO_MMIO_QUEUE_NOTIFY,
			     sizeof(uint32_t), 0);
	}
}

void devices_reset(struct devices *devices)
{
	for (unsigned int i = 0; i < devices->count; i++)
		virtio_reset(devices->slots[i].device);
	pci_reset(&devices->bus);
	devices->transport = VIRTIO_UNCLAIMED;
	serial_reset(&devices->serial);
}

bool devices_access(struct devices *devices, struct access *access)
{
	uint64_t index = (access->offset - host_layout.virtio_base) / DEVICES_VIRTIO_STRIDE;

	if (index >= devices->count)
		return pci_access_memory(&devices->bus, access);
	access->offset %= DEVICES_VIRTIO_STRIDE;
	virtio_mmio_access(devices->slots[index].device, access);
	return true;
}
