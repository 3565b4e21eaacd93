/*
 * Brings a kernel's modules into reach of our init. A small folder is packed. A large one is served
 * by QEMU, and only what the guest needs to mount it is packed, for the moment when it wants more.
 */
#pragma once

#include "vmm/machine/exec/packing.h"

/* Plans to load the drivers of the machine's devices, and then to switch to --root. */
int modules_pack(struct packing *packing, const uint8_t *image, size_t size);
