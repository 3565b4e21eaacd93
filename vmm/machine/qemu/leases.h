/*
 * Pausing a libvirt domain whose disks a lock manager guards. libvirt gives up the leases at every
 * stop, whoever makes it, and takes them again only when it resumes the domain itself. So QEMU must
 * never resume this guest on our behalf, as a farewell would have it.
 *
 * vmm asks libvirt to; the keeper does if vmm has died, stalled or failed; and if both are killed,
 * the guest stays paused until the next vmm finds our mark in QEMU. The mark says that a stop for
 * which libvirt knows no reason is ours. A pause by the domain's owner always has a reason.
 */
#pragma once

#include <sys/types.h>

#include "vmm/machine/qemu/monitor.h"

/* Whether QEMU holds a connection to a lock manager; true too if we may not look. */
bool leases_are_kept(pid_t qemu);

/* Fails with ERROR_UNSUPPORTED where libvirt could not be made to resume the domain. */
int leases_before_stop(struct monitor *monitor);

/* Once the stub is gone. Resumes the domain if it stands in a stop of ours, or of a dead vmm's. */
int leases_after_stop(struct monitor *monitor);

/*
 * The same for the keeper, which as a child of a process with threads cannot use libvirt's library.
 * False if a job of libvirt's is in the way: call it again later.
 */
bool leases_resume_by_virsh(const struct monitor_relay *relay);
