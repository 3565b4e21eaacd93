/* Our init, and all that it needs for --exec, --copy, --root, --share and --modules. */
#pragma once

#include "vmm/base/buffer.h"
#include "vmm/machine/launch.h"

/* Start with zeros. */
struct exec_setup {
	uint64_t token; /* for the machine's `exec_token` */
	VECTOR(struct machine_export) exports; /* for its configuration; owns the paths */
};

/*
 * Puts an archive before what `initrd` holds. Of `files`, it needs the kernel and its CPU. That
 * kernel must be told to run EXEC_INIT.
 */
int exec_prepare(struct exec_setup *setup, struct buffer *initrd,
		 const struct machine_config *config, const struct boot_files *files);

void exec_setup_free(struct exec_setup *setup);

#define AUTO_EXEC_SETUP __attribute__((cleanup(exec_setup_free))) struct exec_setup
