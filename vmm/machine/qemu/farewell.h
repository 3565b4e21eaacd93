/*
 * The packets that end a stop of an attached guest, and the means to have them sent after our
 * death.
 *
 * QEMU leaves a guest stopped when its debugger dies. But its stub serves one connection at a time,
 * and turns to the next one in the socket's backlog when that ends. So a second connection, with
 * the farewell already in it, makes QEMU resume the guest by itself, whoever is killed and when.
 * A farewell removes the stub, and with it any connection that waits, so only one is ever obeyed.
 */
#pragma once

#include "vmm/machine/qemu/gdb.h"

#define FAREWELL_DEVICE_SIZE 256

struct farewell {
	bool resume;
	bool leased; /* then resuming is libvirt's job: see leases.h */
	bool migrating; /* then the migration is held back until the farewell */
	uint64_t bandwidth; /* its owner's limit */
	char owners_stub[FAREWELL_DEVICE_SIZE]; /* the device to put the stub back on, or "" */
};

/* Leaves it waiting on a new connection to the stub's socket, behind the one that we have. */
int farewell_deposit(const struct farewell *farewell, const char *path);

/* Sends a stop's first packets without waiting. The stub's answer shows that it is there. */
void farewell_open(const struct farewell *farewell, struct gdb *gdb);

/* Returns when QEMU has obeyed, or is gone. */
void farewell_say(const struct farewell *farewell, struct gdb *gdb);
