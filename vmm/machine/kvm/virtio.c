#include "vmm/machine/kvm/virtio.h"

#include <linux/virtio_config.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"

#define FEATURE_VERSION_1 (1ULL << VIRTIO_F_VERSION_1)
#define MAX_COMPLAINTS 10

static void forget_driver(struct virtio_device *device)
{
	device->driver = (struct virtio_driver){ 0 };
	for (size_t i = 0; i < VIRTIO_MAX_QUEUES; i++)
		device->driver.queues[i].size = VIRTQUEUE_MAX_SIZE;
}

struct virtio_device *virtio_create(const struct virtio_type *type, const char *name, int fd)
{
	struct virtio_device *device = allocate(1, sizeof(*device));

	if (!device) {
		if (fd >= 0)
			close(fd);
		return NULL;
	}
	device->type = type;
	device->fd = fd;
	device->features = FEATURE_VERSION_1;
	forget_driver(device);
	snprintf(device->name, sizeof(device->name), "%s", name);
	pthread_mutex_init(&device->driver_lock, NULL);
	pthread_mutex_init(&device->irq_lock, NULL);
	device->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (device->wakeup >= 0)
		return device;
	error_errno("cannot create an eventfd for %s", name);
	virtio_destroy(device);
	return NULL;
}

void virtio_destroy(struct virtio_device *device)
{
	if (device->fd >= 0)
		close(device->fd);
	if (device->wakeup >= 0)
		close(device->wakeup);
	free(device);
}

static uint32_t change_causes(struct virtio_device *device, uint32_t raised, uint32_t cleared)
{
	pthread_mutex_lock(&device->irq_lock);

	uint32_t before = device->causes;

	device->causes = (before | raised) & ~cleared;
	irq_line_set(&device->irq, device->causes);
	pthread_mutex_unlock(&device->irq_lock);
	return before;
}

uint32_t virtio_take_causes(struct virtio_device *device, uint32_t cleared)
{
	return change_causes(device, 0, cleared);
}

void virtio_notify(struct virtio_device *device)
{
	eventfd_write(device->wakeup, 1);
}

bool virtio_claim(struct virtio_device *device, enum virtio_transport transport)
{
	enum virtio_transport holder = VIRTIO_UNCLAIMED;

	return atomic_compare_exchange_strong(device->transport, &holder, transport) ||
	       holder == transport;
}

bool virtio_may_complain(struct virtio_device *device)
{
	if (device->complaints > MAX_COMPLAINTS)
		return false;
	if (++device->complaints > MAX_COMPLAINTS)
		log_line("virtio device %s keeps failing; no more is reported", device->name);
	return device->complaints <= MAX_COMPLAINTS;
}

static void stop_on_fault(struct virtio_device *device)
{
	if (virtio_may_complain(device))
		log_line("virtio device %s stopped: %s", device->name, error_text());
	device->status |= VIRTIO_CONFIG_S_NEEDS_RESET;
	change_causes(device, VIRTIO_CAUSE_CONFIG, 0);
}

static void set_status(struct virtio_device *device, uint32_t status)
{
	uint64_t features = device->driver.features;

	if (!status) {
		forget_driver(device);
		device->status = 0;
		change_causes(device, 0, UINT32_MAX);
		return;
	}
	if ((features & ~device->features) || !(features & FEATURE_VERSION_1))
		status &= ~VIRTIO_CONFIG_S_FEATURES_OK;
	device->status = status | (device->status & VIRTIO_CONFIG_S_NEEDS_RESET);
	if (status & VIRTIO_CONFIG_S_DRIVER_OK)
		virtio_notify(device);
}

void virtio_reset(struct virtio_device *device)
{
	pthread_mutex_lock(&device->driver_lock);
	set_status(device, 0);
	pthread_mutex_unlock(&device->driver_lock);
}

static uint32_t half(uint64_t word, uint32_t index)
{
	return index < 2 ? (uint32_t)(word >> 32 * index) : 0;
}

static void set_half(uint64_t *word, bool high, uint32_t value)
{
	*word = high ? (uint32_t)*word | (uint64_t)value << 32 : (*word >> 32 << 32) | value;
}

static struct virtqueue *selected_queue(struct virtio_device *device)
{
	uint32_t selected = device->driver.selected;

	return selected < device->type->queues ? &device->driver.queues[selected] : NULL;
}

static void write_queue_register(struct virtio_device *device, enum virtio_register name,
				 uint32_t value)
{
	struct virtqueue *queue = selected_queue(device);

	if (queue && name == VIRTIO_QUEUE_READY && !value)
		queue->ready = false;
	if (!queue || queue->ready)
		return;
	switch (name) {
	case VIRTIO_QUEUE_SIZE:
		queue->size = value;
		break;
	case VIRTIO_DESCRIPTORS_LOW:
	case VIRTIO_DESCRIPTORS_HIGH:
		set_half(&queue->descriptors_at, name == VIRTIO_DESCRIPTORS_HIGH, value);
		break;
	case VIRTIO_AVAILABLE_LOW:
	case VIRTIO_AVAILABLE_HIGH:
		set_half(&queue->available_at, name == VIRTIO_AVAILABLE_HIGH, value);
		break;
	case VIRTIO_USED_LOW:
	case VIRTIO_USED_HIGH:
		set_half(&queue->used_at, name == VIRTIO_USED_HIGH, value);
		break;
	case VIRTIO_QUEUE_READY:
		if (value && virtqueue_enable(queue, device->memory))
			stop_on_fault(device);
		break;
	default:
		break;
	}
}

static void write_register(struct virtio_device *device, enum virtio_register name, uint32_t value)
{
	struct virtio_driver *driver = &device->driver;

	switch (name) {
	case VIRTIO_OFFERED_PAGE:
		driver->offered_page = value;
		break;
	case VIRTIO_ACCEPTED_PAGE:
		driver->accepted_page = value;
		break;
	case VIRTIO_ACCEPTED:
		if (driver->accepted_page < 2 && !(device->status & VIRTIO_CONFIG_S_FEATURES_OK))
			set_half(&driver->features, driver->accepted_page, value);
		break;
	case VIRTIO_QUEUE_SELECTED:
		driver->selected = value;
		break;
	case VIRTIO_STATUS:
		set_status(device, value);
		break;
	default:
		write_queue_register(device, name, value);
	}
}

static uint32_t read_queue_register(const struct virtqueue *queue, enum virtio_register name)
{
	switch (name) {
	case VIRTIO_QUEUE_MAX_SIZE:
		return VIRTQUEUE_MAX_SIZE;
	case VIRTIO_QUEUE_SIZE:
		return queue->size;
	case VIRTIO_QUEUE_READY:
		return queue->ready;
	case VIRTIO_DESCRIPTORS_LOW:
	case VIRTIO_DESCRIPTORS_HIGH:
		return half(queue->descriptors_at, name == VIRTIO_DESCRIPTORS_HIGH);
	case VIRTIO_AVAILABLE_LOW:
	case VIRTIO_AVAILABLE_HIGH:
		return half(queue->available_at, name == VIRTIO_AVAILABLE_HIGH);
	default:
		return half(queue->used_at, name == VIRTIO_USED_HIGH);
	}
}

static uint32_t read_register(struct virtio_device *device, enum virtio_register name)
{
	const struct virtio_driver *driver = &device->driver;
	const struct virtqueue *queue = selected_queue(device);

	switch (name) {
	case VIRTIO_OFFERED_PAGE:
		return driver->offered_page;
	case VIRTIO_OFFERED:
		return half(device->features, driver->offered_page);
	case VIRTIO_ACCEPTED_PAGE:
		return driver->accepted_page;
	case VIRTIO_ACCEPTED:
		return half(driver->features, driver->accepted_page);
	case VIRTIO_STATUS:
		return device->status;
	case VIRTIO_QUEUE_SELECTED:
		return driver->selected;
	default:
		return queue ? read_queue_register(queue, name) : 0;
	}
}

bool virtio_access(struct virtio_device *device, const struct virtio_place *places, size_t count,
		   struct access *access)
{
	for (const struct virtio_place *place = places; place < places + count; place++) {
		if (place->offset != access->offset || place->size != access->size)
			continue;
		pthread_mutex_lock(&device->driver_lock);
		if (access->write)
			write_register(device, place->name, (uint32_t)access->value);
		else
			access->value = read_register(device, place->name);
		pthread_mutex_unlock(&device->driver_lock);
		return true;
	}
	return false;
}

void virtio_access_config(const struct virtio_device *device, uint64_t start, struct access *access)
{
	uint64_t at = access->offset - start;

	if (!access->write && at <= sizeof(device->config) - access->size)
		memcpy(&access->value, device->config + at, access->size);
}

static enum virtio_outcome serve_queue(struct virtio_device *device, unsigned int index)
{
	struct virtqueue *queue = &device->driver.queues[index];
	struct chain chain;

	for (int served = 0; served < VIRTQUEUE_MAX_SIZE; served++) {
		int found = virtqueue_peek(queue, &chain);
		size_t written = 0;

		if (found <= 0)
			return found ? VIRTIO_FAULT : VIRTIO_DONE;

		enum virtio_outcome outcome = device->type->serve(device, index, &chain, &written);

		if (outcome != VIRTIO_DONE)
			return outcome;
		if (virtqueue_complete(queue, &chain, written))
			change_causes(device, VIRTIO_CAUSE_QUEUE, 0);
	}
	virtio_notify(device);
	return VIRTIO_DONE;
}

static bool is_running(const struct virtio_device *device)
{
	uint32_t wanted = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;

	return (device->status & (wanted | VIRTIO_CONFIG_S_NEEDS_RESET)) == wanted;
}

bool virtio_serve(struct virtio_device *device)
{
	bool waits = false;

	pthread_mutex_lock(&device->driver_lock);
	for (unsigned int index = 0; index < device->type->queues && is_running(device); index++) {
		enum virtio_outcome outcome = serve_queue(device, index);

		if (outcome == VIRTIO_FAULT)
			stop_on_fault(device);
		waits |= outcome == VIRTIO_LATER;
	}
	waits &= is_running(device);
	pthread_mutex_unlock(&device->driver_lock);
	return waits;
}
