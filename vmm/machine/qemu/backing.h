/* The files behind a QEMU's shared RAM, each mapped whole and once. For one thread at a time. */
#pragma once

#include <sys/types.h>

#include "vmm/base/util.h"

struct backing {
	dev_t device;
	ino_t inode; /* 0 once it is released */
	char *mapping;
	size_t size;
	bool in_use;
};

struct backings {
	pid_t pid;
	bool writable;
	VECTOR(struct backing) files;
};

/*
 * Finds `size` bytes at QEMU's address `host`, and marks their file as in use. `out` becomes NULL
 * if they cannot be mapped. Fails if the process has nothing there.
 */
int backings_map(struct backings *backings, uint64_t host, uint64_t size, char **out);

/*
 * Lets go of the files that have not been marked since the last call, so that the host gets their
 * memory back. Zeros take their place, for whoever still has a pointer.
 */
void backings_release_unused(struct backings *backings);
void backings_close(struct backings *backings);
