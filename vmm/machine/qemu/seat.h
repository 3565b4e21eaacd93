/*
 * Sharing a QMP socket. QEMU serves one client on each, and leaves the next in its backlog, while a
 * manager such as Proxmox has only the one socket and connects anew for each command.
 *
 * vmm takes the seat, and the keeper acts as usher, so that it works while vmm is busy or stopped.
 * When someone waits, the usher shuts our connection down for writing. QEMU answers what it has
 * been sent, hangs up and serves the other client, behind whom vmm queues again. So a request is
 * either answered, or has not been carried out.
 */
#pragma once

#include <sys/types.h>

#include "vmm/base/util.h"

struct seat {
	int socket; /* its file, which a later QEMU with the same path will not have */
	int handover[2]; /* takes each connection to the usher, who reads the second */
};

/* Both set only errno. seat_close() is due either way. */
int seat_open(struct seat *seat, const char *path);
/* Returns a connection, which QEMU greets when its turn has come. EAGAIN: the backlog is full. */
int seat_queue(const struct seat *seat);
void seat_close(struct seat *seat);

struct usher {
	int handover; /* -1 where there is no socket to share */
	int connection; /* or -1 */
	pid_t qemu;
	uint64_t next_look;
	uint64_t reserved_until;
	uint64_t brisk_until;
};

/* Gives way if it is time to. Returns when to call it again. */
uint64_t usher_step(struct usher *usher);

/* Makes others wait for the end of a pause, in which QEMU would ignore their `stop`; not for long.
 */
void usher_reserve(struct usher *usher, bool reserved);

void usher_leave(struct usher *usher);
