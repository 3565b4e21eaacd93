/*
 * Follows the RAM and the vCPUs that are plugged into a QEMU's guest, or out of it. QEMU has no
 * event for a new DIMM, and the guest may use one at once, so it is an access outside the known RAM
 * that makes us look, on whatever thread.
 */
#pragma once

#include <pthread.h>

#include "vmm/machine/qemu/keeper.h"
#include "vmm/machine/qemu/lifecycle.h"
#include "vmm/machine/qemu/vcpus.h"

struct hotplug {
	struct machine *machine;
	struct monitor *monitor;
	struct lifecycle *lifecycle;
	struct keeper *keeper;
	struct vcpus *vcpus;
	struct guest_ram *ram;

	pthread_mutex_t lock; /* for a change of the layout, and the next two */
	char *devices; /* QEMU's list of memory devices, as the layout has them */
	uint64_t busy_until; /* grows with each look in vain */

	const struct ram_table *keepers_table;
};

/* Once the RAM is open. */
void hotplug_start(struct hotplug *hotplug);
void hotplug_release(struct hotplug *hotplug);

/* For the main thread. Acts on QEMU's events, and tells the machine and the keeper of new RAM. */
int hotplug_follow(struct hotplug *hotplug);
