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

	device->memory = &vm->memory;
	device->irq = (struct irq_line){ set_irq, vm, host_layout.virtio_irq + index, false };
	slot->device = device;
	slot->address = host_layout.virtio_base + (uint64_t)index * DEVICES_VIRTIO_STRIDE;
	slot->started = !child_thread(&slot->thread, device->name, serve, slot);
	return slot->started ? 0 : -1;
}

int devices_open(struct vm *vm, const struct machine_config *config)
{
	struct serial *serial = &vm->devices.serial;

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
		eventfd_write(slot->device->wakeup, 1);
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
		struct kvm_ioeventfd shortcut = {
			.addr = slot->address + VIRTIO_MMIO_QUEUE_NOTIFY,
			.len = sizeof(uint32_t),
			.fd = slot->device->wakeup,
		};

		/* Where this fails, the store comes to us and signals the same descriptor. */
		ioctl(vm->fd, KVM_IOEVENTFD, &shortcut);
	}
}

void devices_reset(struct devices *devices)
{
	for (unsigned int i = 0; i < devices->count; i++)
		virtio_reset(devices->slots[i].device);
	serial_reset(&devices->serial);
}

bool devices_access(struct devices *devices, struct access *access)
{
	uint64_t index = (access->offset - host_layout.virtio_base) / DEVICES_VIRTIO_STRIDE;

	if (index >= devices->count)
		return false;
	access->offset %= DEVICES_VIRTIO_STRIDE;
	virtio_access(devices->slots[index].device, access);
	return true;
}
