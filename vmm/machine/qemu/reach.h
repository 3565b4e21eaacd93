/* The ways to the monitor of a QEMU that someone else has started. */
#pragma once

#include <sys/types.h>

#include "vmm/machine/qemu/monitor.h"

/* The path, to be freed, that `address` is or names in QEMU's way: "unix:PATH,server=on". */
char *reach_socket_path(const char *address);

/* `peer` becomes the process that made the socket, which is usually QEMU. */
int reach_by_socket(struct monitor *monitor, const char *path, pid_t *peer);

/* `domain` is a name, or else a UUID or a number. `uri` may be NULL. libvirt is loaded only now. */
int reach_by_libvirt(struct monitor *monitor, const char *uri, const char *domain);
