#include "vmm/machine/kvm/virtio_pci.h"

#include <linux/virtio_ids.h>
#include <linux/virtio_pci.h>
#include <string.h>

#include "vmm/base/util.h"

#define VENDOR 0x1af4
#define FIRST_MODERN_DEVICE 0x1040
#define FIRST_MODERN_SUBSYSTEM 0x40
#define CLASS_OTHER_STORAGE 0x0180
#define CLASS_ETHERNET 0x0200
#define CLASS_OTHER 0xff00

static const struct virtio_place places[] = {
	{ VIRTIO_PCI_COMMON_DFSELECT, 4, VIRTIO_OFFERED_PAGE },
	{ VIRTIO_PCI_COMMON_DF, 4, VIRTIO_OFFERED },
	{ VIRTIO_PCI_COMMON_GFSELECT, 4, VIRTIO_ACCEPTED_PAGE },
	{ VIRTIO_PCI_COMMON_GF, 4, VIRTIO_ACCEPTED },
	{ VIRTIO_PCI_COMMON_STATUS, 1, VIRTIO_STATUS },
	{ VIRTIO_PCI_COMMON_Q_SELECT, 2, VIRTIO_QUEUE_SELECTED },
	{ VIRTIO_PCI_COMMON_Q_SIZE, 2, VIRTIO_QUEUE_SIZE },
	{ VIRTIO_PCI_COMMON_Q_ENABLE, 2, VIRTIO_QUEUE_READY },
	{ VIRTIO_PCI_COMMON_Q_DESCLO, 4, VIRTIO_DESCRIPTORS_LOW },
	{ VIRTIO_PCI_COMMON_Q_DESCHI, 4, VIRTIO_DESCRIPTORS_HIGH },
	{ VIRTIO_PCI_COMMON_Q_AVAILLO, 4, VIRTIO_AVAILABLE_LOW },
	{ VIRTIO_PCI_COMMON_Q_AVAILHI, 4, VIRTIO_AVAILABLE_HIGH },
	{ VIRTIO_PCI_COMMON_Q_USEDLO, 4, VIRTIO_USED_LOW },
	{ VIRTIO_PCI_COMMON_Q_USEDHI, 4, VIRTIO_USED_HIGH },
};

/* One capability tells of each. The last field of that for notifying stays 0: no multiplier. */
static const struct virtio_pci_cap parts[] = {
	{ .cfg_type = VIRTIO_PCI_CAP_COMMON_CFG,
	  .offset = VIRTIO_PCI_COMMON_AT,
	  .length = VIRTIO_PCI_COMMON_Q_USEDHI + sizeof(uint32_t) },
	{ .cfg_type = VIRTIO_PCI_CAP_ISR_CFG, .offset = VIRTIO_PCI_CAUSES_AT, .length = 1 },
	{ .cfg_type = VIRTIO_PCI_CAP_NOTIFY_CFG, .offset = VIRTIO_PCI_NOTIFY_AT, .length = 2 },
	{ .cfg_type = VIRTIO_PCI_CAP_DEVICE_CFG,
	  .offset = VIRTIO_PCI_CONFIG_AT,
	  .length = VIRTIO_CONFIG_SIZE },
};

#define CAPABILITY_SIZE sizeof(struct virtio_pci_notify_cap)

static void access_own_register(struct virtio_device *device, struct access *access)
{
	switch (access->offset) {
	case VIRTIO_PCI_COMMON_MSIX:
	case VIRTIO_PCI_COMMON_Q_MSIX:
		access->value = VIRTIO_MSI_NO_VECTOR;
		break;
	case VIRTIO_PCI_COMMON_NUMQ:
		access->value = device->type->queues;
		break;
	case VIRTIO_PCI_CAUSES_AT:
		if (!access->write)
			access->value = virtio_take_causes(device, UINT32_MAX);
		break;
	case VIRTIO_PCI_NOTIFY_AT:
		virtio_notify(device);
		break;
	default:
		break;
	}
}

static void access_bar(void *device, struct access *access)
{
	if (!virtio_claim(device, VIRTIO_BY_PCI))
		return;
	if (access->offset >= VIRTIO_PCI_CONFIG_AT)
		virtio_access_config(device, VIRTIO_PCI_CONFIG_AT, access);
	else if (!virtio_access(device, places, ARRAY_SIZE(places), access))
		access_own_register(device, access);
}

/*
 * A kernel lists its PCI functions whether or not it has their drivers, and lspci reads whole
 * words. Only a virtio driver reads a capability's type by itself, and does so before it registers
 * a device. Where virtio-mmio was first, it finds a type that it must ignore, and gives up.
 */
static bool hides(void *device, const struct access *access)
{
	uint64_t at = access->offset - PCI_STD_HEADER_SIZEOF;

	return at < ARRAY_SIZE(parts) * CAPABILITY_SIZE && access->size == 1 &&
	       at % CAPABILITY_SIZE == offsetof(struct virtio_pci_cap, cfg_type) &&
	       !virtio_claim(device, VIRTIO_BY_PCI);
}

/* Before a kexec, Linux relies on this to keep devices out of the next kernel's memory. */
static void stop_dma(void *context)
{
	struct virtio_device *device = context;

	if (*device->transport == VIRTIO_BY_PCI)
		virtio_reset(device);
}

static void add_capabilities(uint8_t *config)
{
	config[PCI_STATUS] = PCI_STATUS_CAP_LIST;
	config[PCI_CAPABILITY_LIST] = PCI_STD_HEADER_SIZEOF;
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		size_t at = PCI_STD_HEADER_SIZEOF + i * CAPABILITY_SIZE;
		struct virtio_pci_cap capability = parts[i];

		capability.cap_vndr = PCI_CAP_ID_VNDR;
		capability.cap_len = CAPABILITY_SIZE;
		capability.cap_next = i + 1 < ARRAY_SIZE(parts) ? at + CAPABILITY_SIZE : 0;
		memcpy(config + at, &capability, sizeof(capability));
	}
}

static uint16_t class_of(uint32_t id)
{
	if (id == VIRTIO_ID_BLOCK)
		return CLASS_OTHER_STORAGE;
	return id == VIRTIO_ID_NET ? CLASS_ETHERNET : CLASS_OTHER;
}

void virtio_pci_plug(struct pci_bus *bus, struct virtio_device *device)
{
	static const struct pci_ops ops = { access_bar, hides, stop_dma };
	const struct pci_identity identity = { .vendor = VENDOR,
					       .device = FIRST_MODERN_DEVICE + device->type->id,
					       .subsystem = FIRST_MODERN_SUBSYSTEM,
					       .class = class_of(device->type->id) };

	add_capabilities(pci_plug(bus, &identity, &ops, device)->config);
}
