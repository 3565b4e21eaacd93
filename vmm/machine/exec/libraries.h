/* Finds a program's loader and libraries on the host, as its loader would, but runs nothing. */
#pragma once

#include "vmm/base/file.h"
#include "vmm/machine/exec/packing.h"

/*
 * Adds them all, for the ELF file at `path`. One that is missing is ERROR_NOT_FOUND, after the
 * others have been added. What --copy has brought comes before the system's own.
 */
int libraries_provide(struct packing *packing, const char *path, const struct mapped_file *file);
