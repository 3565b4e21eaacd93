/* The process of a QEMU that we launch. It has a session of its own, and dies with this thread. */
#pragma once

#include <sys/types.h>

#include "vmm/machine/qemu/command.h"

/* Our ends of its sockets. */
struct spawned {
	pid_t pid;
	int monitor;
	int stub;
	int console;
	int messages; /* its standard output and error */
};

/* The caller closes the descriptors that are not -1, also after a failure. */
int spawn_qemu(struct spawned *spawned, const struct machine_config *config,
	       const struct boot_files *files, enum accelerator accelerator);
