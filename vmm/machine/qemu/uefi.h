/*
 * The host's UEFI firmware. Distributions keep it in different places, and tell of it in QEMU's
 * firmware descriptors, which libvirt reads too.
 */
#pragma once

#include <limits.h>

#include "arch/arch.h"

struct uefi_flash {
	char path[PATH_MAX];
	const char *format; /* "raw" or "qcow2" */
};

struct uefi {
	struct uefi_flash code;
	struct uefi_flash variables; /* a template, which no guest may write */
};

/* Finds the first one for our board that boots unsigned loaders. */
int uefi_find(const struct arch *arch, struct uefi *out);
