#include "vmm/machine/kvm/devices.h"

#include <linux/virtio_mmio.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/machine/child.h"
#include "vmm/machine/file.h"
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
	host_set_irq(context, number, level);
}

/* Where this fails, the guest's store comes to us and signals the same descriptor. */
static void set_shortcut(const struct vm *vm, const struct virtio_device *device, uint64_t address,
			 uint32_t size, uint32_t flags)
{
	struct kvm_ioeventfd shortcut = {
		.addr = address, .len = size, .fd = device->wakeup, .flags = flags
	};

	ioctl(vm->fd, KVM_IOEVENTFD, &shortcut);
}

static void follow_bar(void *vm, void *device, uint64_t from, uint64_t to)
{
	if (from)
		set_shortcut(vm, device, from + VIRTIO_PCI_NOTIFY_AT, sizeof(uint16_t),
			     KVM_IOEVENTFD_FLAG_DEASSIGN);
	if (to)
		set_shortcut(vm, device, to + VIRTIO_PCI_NOTIFY_AT, sizeof(uint16_t), 0);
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

static int add(struct vm *vm, struct virtio_device *device)
{
	if (!device)
		return -1;

	unsigned int index = vm->devices.count++;
	struct device_slot *slot = &vm->devices.slots[index];

	device->transport = &vm->devices.transport;
	device->memory = &vm->memory;
	device->irq = (struct irq_line){ set_irq, vm, host_layout.virtio_irq + index, false };
	slot->device = device;
	slot->address = host_layout.virtio_base + (uint64_t)index * DEVICES_VIRTIO_STRIDE;
	slot->pci_slot = vm->devices.bus.count;
	virtio_pci_plug(&vm->devices.bus, device);
	slot->started = !child_thread(&slot->thread, device->name, serve, slot);
	return slot->started ? 0 : -1;
}

int devices_open(struct vm *vm, const struct machine_config *config)
{
	struct serial *serial = &vm->devices.serial;

	vm->devices.bus = (struct pci_bus){ .window = host_layout.pci_window,
					    .moved = follow_bar,
					    .context = vm };
	pci_init(&vm->devices.bus);
	for (unsigned int i = 0; i < config->disk_count; i++)
		if (add(vm, virtio_block_open(&config->disks[i], i)))
			return -1;
	if (config->net && add(vm, virtio_net_open(config->net + strlen(TAP_PREFIX))))
		return -1;
	if (add(vm, virtio_rng_open()))
		return -1;
	serial->irq = (struct irq_line){ set_irq, vm, host_layout.serial_irq, false };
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

void devices_connect(struct vm *vm)
{
	for (unsigned int i = 0; i < vm->devices.count; i++) {
		const struct device_slot *slot = &vm->devices.slots[i];

		set_shortcut(vm, slot->device, slot->address + VIRTIO_MMIO_QUEUE_NOTIFY,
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
