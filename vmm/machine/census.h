/* The guests of this host. Finding them reads /proc and asks libvirt, but no QEMU's monitor. */
#pragma once

#include "vmm/base/util.h"
#include "vmm/machine/holder.h"

enum guest_manager {
	MANAGER_NONE,
	MANAGER_LIBVIRT,
	MANAGER_PROXMOX,
	MANAGER_VMM,
};

/* It owns its strings, which are NULL where unknown, and are other users' bytes. */
struct host_guest {
	char *name;
	char *uuid;
	enum guest_manager manager;
	const char *state; /* libvirt's word for it */
	pid_t pid; /* QEMU's, or 0 */
	struct holder holder;

	/* How to reach it: the values of those flags, or else why there is no way. */
	char *domain;
	char *connect;
	char *qmp;
	const char *obstacle;
};

struct census {
	VECTOR(struct host_guest) guests;
};

/* Start zeroed, add the processes and then the domains, and free it in any case. */
int census_add_processes(struct census *census);

/* `uri` may be NULL for libvirt's default. It starts no daemon. */
int census_add_domains(struct census *census, const char *uri);
void census_free(struct census *census);
