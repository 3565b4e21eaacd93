/*
 * The gdbstub of an attached QEMU. It exists only during a stop, on a socket in a private
 * folder: one that we make, or a libvirt domain's own, below which AppArmor's profile allows
 * nothing. The socket comes first, so that the keeper's connections wait on it before the guest
 * stops. The farewell on one of them removes both.
 */
#pragma once

#include <sys/types.h>

#include "vmm/machine/qemu/farewell.h"
#include "vmm/machine/qemu/monitor.h"

struct stub {
	int parent; /* -1 unless we have made the folder */
	int folder;
	char name[16]; /* of the socket in the folder, and of a folder of ours in its parent */
	char path[108]; /* of the socket, as QEMU sees it */
	char owners_label[128]; /* of the device that `-gdb chardev:LABEL` has named, or "" */
	char displaced[FAREWELL_DEVICE_SIZE]; /* where the owner's idle stub listens between stops
					       */
	bool listening; /* the socket is there, and may have no stub to remove it */
	bool abandoned; /* release 0.1.0 has died with its stub up, perhaps in a stop */
};

/* `place` is a folder as QEMU sees it, and may be private already. stub_discard() is due anyway. */
int stub_prepare(struct stub *stub, pid_t qemu, const char *place, bool is_private);
void stub_discard(struct stub *stub);

/* Makes the socket. Fails with ERROR_STUCK if a debugger uses the stub. */
int stub_listen(struct stub *stub, struct monitor *monitor);

/* Puts the stub on the socket, which stops the guest if a connection is there. */
int stub_start(struct stub *stub, struct monitor *monitor);

/* After the farewell, or after a failure of either function above. */
void stub_finish(struct stub *stub, struct monitor *monitor);

/* Returns query-chardev's list, to be released, once no socket of ours is in it. */
json_object *stub_await_farewell(struct monitor *monitor);

/* What query-chardev gives as the file name of the first device with that label; else "". */
const char *stub_find_device(json_object *devices, const char *label);
