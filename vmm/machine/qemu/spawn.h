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
	int serial; /* its own end of the console, until spawn_make_serial_wait() */
};

/* The caller closes the descriptors that are not -1, also after a failure. */
int spawn_qemu(struct spawned *spawned, const struct machine_config *config,
	       const struct boot_files *files, enum accelerator accelerator);

/* Once QEMU has set itself up, and before the guest runs. */
void spawn_make_serial_wait(struct spawned *spawned);
