/* Finds the folders that hold a kernel's modules. */
#pragma once

#include "vmm/machine/exec/packing.h"

#define RELEASE_SIZE 65

/* What `uname -r` will say, read from a bare kernel image. Empty if it does not tell. */
void module_search_release(const uint8_t *image, size_t size, char release[RELEASE_SIZE]);

/*
 * Appends the records of each --modules folder, which must be for this kernel, and then of the one
 * that lies around the kernel's file, in --root or on the host, if there is one.
 */
int module_search(const struct packing *packing, const char *release, struct buffer *index);
