/*
 * Pauses and holds of a QEMU's guest, on vmm's side: it tells our stops from those of the guest's
 * owner, and has the keeper make and end ours. A guest that its owner had stopped stays stopped.
 */
#pragma once

#include "vmm/machine/qemu/keeper.h"
#include "vmm/machine/qemu/lifecycle.h"
#include "vmm/machine/qemu/vcpus.h"

struct pauser;

/* Around each stop of the guest. `finish` follows a failure of the others too. */
struct stop_hooks {
	int (*prepare)(struct pauser *pauser);
	int (*begin)(struct pauser *pauser); /* from here on, the guest may stand still */
	int (*finish)(struct pauser *pauser);
};

struct pauser {
	const struct machine *machine;
	struct monitor *monitor;
	struct lifecycle *lifecycle;
	struct keeper *keeper;
	struct vcpus *vcpus;

	const struct stop_hooks *hooks; /* NULL where the stub is always there */
	bool leased; /* only libvirt may resume the guest: see leases.h */
	bool held;
};

/* As machine.h describes them. Pauses do not nest here. */
int pauser_pause(struct pauser *pauser);
int pauser_resume(struct pauser *pauser);
int pauser_hold(struct pauser *pauser, bool held);
int pauser_run_in_turns(struct pauser *pauser);

/* Ends our hold if the guest's owner has resumed it, so that a stop of the owner's will last. */
void pauser_yield_hold(struct pauser *pauser);
