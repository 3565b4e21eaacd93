#include "vmm/machine/kvm/virtio_mmio.h"

#include <linux/virtio_mmio.h>

#include "vmm/base/util.h"

#define MAGIC 0x74726976 /* "virt" */
#define VERSION 2
#define VENDOR 0x544f5845 /* "EXOT" */

static const struct virtio_place places[] = {
	{ VIRTIO_MMIO_DEVICE_FEATURES, 4, VIRTIO_OFFERED },
	{ VIRTIO_MMIO_DEVICE_FEATURES_SEL, 4, VIRTIO_OFFERED_PAGE },
	{ VIRTIO_MMIO_DRIVER_FEATURES, 4, VIRTIO_ACCEPTED },
	{ VIRTIO_MMIO_DRIVER_FEATURES_SEL, 4, VIRTIO_ACCEPTED_PAGE },
	{ VIRTIO_MMIO_QUEUE_SEL, 4, VIRTIO_QUEUE_SELECTED },
	{ VIRTIO_MMIO_QUEUE_NUM_MAX, 4, VIRTIO_QUEUE_MAX_SIZE },
	{ VIRTIO_MMIO_QUEUE_NUM, 4, VIRTIO_QUEUE_SIZE },
	{ VIRTIO_MMIO_QUEUE_READY, 4, VIRTIO_QUEUE_READY },
	{ VIRTIO_MMIO_STATUS, 4, VIRTIO_STATUS },
	{ VIRTIO_MMIO_QUEUE_DESC_LOW, 4, VIRTIO_DESCRIPTORS_LOW },
	{ VIRTIO_MMIO_QUEUE_DESC_HIGH, 4, VIRTIO_DESCRIPTORS_HIGH },
	{ VIRTIO_MMIO_QUEUE_AVAIL_LOW, 4, VIRTIO_AVAILABLE_LOW },
	{ VIRTIO_MMIO_QUEUE_AVAIL_HIGH, 4, VIRTIO_AVAILABLE_HIGH },
	{ VIRTIO_MMIO_QUEUE_USED_LOW, 4, VIRTIO_USED_LOW },
	{ VIRTIO_MMIO_QUEUE_USED_HIGH, 4, VIRTIO_USED_HIGH },
};

static void access_own_register(struct virtio_device *device, struct access *access)
{
	switch (access->offset) {
	case VIRTIO_MMIO_DEVICE_ID:
		access->value = device->type->id;
		break;
	case VIRTIO_MMIO_VENDOR_ID:
		access->value = VENDOR;
		break;
	case VIRTIO_MMIO_SHM_LEN_LOW:
	case VIRTIO_MMIO_SHM_LEN_HIGH:
		access->value = UINT32_MAX; /* there is no shared memory region */
		break;
	case VIRTIO_MMIO_QUEUE_NOTIFY:
		virtio_notify(device);
		break;
	case VIRTIO_MMIO_INTERRUPT_STATUS:
		access->value = virtio_take_causes(device, 0);
		break;
	case VIRTIO_MMIO_INTERRUPT_ACK:
		virtio_take_causes(device, (uint32_t)access->value);
		break;
	default:
		break;
	}
}

/* Where PCI has the device, all else reads as 0: an empty slot, which Linux passes in silence. */
void virtio_mmio_access(struct virtio_device *device, struct access *access)
{
	if (access->offset == VIRTIO_MMIO_MAGIC_VALUE || access->offset == VIRTIO_MMIO_VERSION) {
		access->value = access->offset == VIRTIO_MMIO_VERSION ? VERSION : MAGIC;
		return;
	}
	if (!virtio_claim(device, VIRTIO_BY_MMIO))
		return;
	if (access->offset >= VIRTIO_MMIO_CONFIG)
		virtio_access_config(device, VIRTIO_MMIO_CONFIG, access);
	else if (access->size == sizeof(uint32_t) &&
		 !virtio_access(device, places, ARRAY_SIZE(places), access))
		access_own_register(device, access);
}
