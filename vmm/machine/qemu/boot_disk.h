/* A guest that has no kernel but the one on its first disk. */
#pragma once

#include "vmm/machine/launch.h"

/*
 * Sets `arch` and `firmware`, from the configuration or else from the disk, whose format must be
 * settled. The disk only ever picks among choices of ours, and names no file.
 */
int boot_disk_plan(const struct machine_config *config, struct boot_files *files);
