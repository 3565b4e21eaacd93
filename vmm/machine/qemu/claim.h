/*
 * Keeps two vmms from getting in each other's way on one QEMU. The locks are on files in its /proc
 * folder, which only those who may read its memory can open, and vanish with their holders.
 */
#pragma once

#include <sys/types.h>

#include "vmm/machine/machine.h"

struct claim {
	int tracing; /* locked for as long as we may write to the guest */
	int stub; /* locked while we use QEMU's one gdbstub */
	int note; /* says who we are, for the keeper to show */
};

/* Fails with ERROR_BUSY and names the holder. claim_release() is due either way. */
int claim_take(struct claim *claim, pid_t qemu, const struct machine_config *config);
void claim_release(struct claim *claim);

/* Is there a vmm that traces this QEMU, and that we may look into? If so, fills `out`. */
bool claim_find_holder(pid_t qemu, struct holder *out);

/* The same without who it is, for a few microseconds. Not for the vmm that traces. */
bool claim_is_taken(pid_t qemu);

int claim_lock_stub(struct claim *claim);
bool claim_try_stub(struct claim *claim);
void claim_unlock_stub(struct claim *claim);
