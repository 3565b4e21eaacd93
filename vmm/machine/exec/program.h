/* The program of --exec, or the shell that stands in for it. */
#pragma once

#include "vmm/machine/exec/packing.h"

/* Finds it, adds what the guest lacks, and plans to run it. */
int program_pack(struct packing *packing);
