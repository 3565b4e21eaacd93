/* --copy. */
#pragma once

#include "vmm/machine/exec/packing.h"

/* Adds the files and folders, fills `copied`, and provides for the programs among them. */
int copies_pack(struct packing *packing);
