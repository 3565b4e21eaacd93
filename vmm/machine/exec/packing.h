/* The archive that is being made for our init, and the plan that it is to follow. */
#pragma once

#include <limits.h>

#include "proto/exec.h"
#include "vmm/base/map.h"
#include "vmm/machine/exec/exec.h"

struct packing {
	const struct machine_config *config;
	const struct arch *arch;
	bool has_initrd; /* of the user's, which may bring anything */
	struct exec_setup *setup;

	struct buffer archive;
	struct buffer plan;
	size_t limit; /* of the archive */
	struct map stored; /* the host's files that it has, each with its path there */

	char root[PATH_MAX]; /* the real path of --root, or empty */
	char start[PATH_MAX]; /* the guest's folder in which the program starts */
	bool starts_here; /* that one shows the current folder */
	struct map copied; /* from the bare names of all --copy files to their paths on the host */
	struct map programs; /* the paths of those whose needs have been seen to */
	struct map libraries; /* likewise */
};

int packing_begin(struct packing *packing);

/*
 * Puts the whole archive before the user's. Behind it, the kernel would miss ours after lz4, and at
 * times after lzma, and a bootconfig would no longer be at the end.
 */
int packing_finish(struct packing *packing, struct buffer *initrd);
void packing_free(struct packing *packing);

/* The folders that lead to `path` must have been added before. */
void packing_add(struct packing *packing, const char *path, unsigned int mode, const void *bytes,
		 size_t size);

/*
 * Adds a file of the host, unless it is there, and returns its path in the archive. A `mode` of 0
 * keeps the file's. `role` names it in errors.
 */
const char *packing_store(struct packing *packing, const char *path, const char *role,
			  unsigned int mode);

/* Either text may be NULL. */
void packing_step(struct packing *packing, enum exec_step kind, const char *subject,
		  const char *detail);

/* Has QEMU serve a folder. */
int packing_export(struct packing *packing, const char *path, const char *tag, bool writable);
