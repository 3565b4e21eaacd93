/* The virtio-mmio transport, version 2. */
#pragma once

#include "vmm/machine/kvm/virtio.h"

#define VIRTIO_MMIO_WINDOW_SIZE 0x200

void virtio_mmio_access(struct virtio_device *device, struct access *access);
