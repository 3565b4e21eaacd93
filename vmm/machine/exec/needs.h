/*
 * What a program needs in order to run: an interpreter, a loader, libraries, and for a shell the
 * programs that it is told to start. They come from the host, or must be in --root.
 */
#pragma once

#include "vmm/base/file.h"
#include "vmm/machine/exec/packing.h"

/* Fails, with the remedy, if the program cannot run. `path` is for messages and $ORIGIN. */
int needs_provide(struct packing *packing, const char *path, const struct mapped_file *file);

/* The same for a file that may never be run, and so fails only if it cannot be added. */
int needs_provide_for_copy(struct packing *packing, const char *path);

/* If `program` is a shell: adds the host's programs that the text names. */
int needs_provide_commands(struct packing *packing, const char *program, const char *text,
			   size_t size);

/* The folders in which the guest looks for programs, with colons between them. */
const char *needs_guest_path(const struct packing *packing, struct buffer *out);

/* A malloc'ed path along the host's PATH and its sbin folders; NULL without an error for none. */
char *needs_find_on_host(const char *name);

/* The same along the guest's PATH, in --root. */
char *needs_find_in_root(const struct packing *packing, const char *name);
