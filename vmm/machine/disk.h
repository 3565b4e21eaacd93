/*
 * Decides how a disk image is opened. A guest can write a whole qcow2 image on its raw disk, so the
 * contents alone cannot decide: a raw file is marked, with an extended attribute, before a guest
 * may write to it.
 */
#pragma once

#include "vmm/machine/machine.h"

/* Sets `format` to DISK_RAW or DISK_QCOW2, or refuses a disk that is in doubt. */
int disk_settle_format(struct machine_disk *disk);
