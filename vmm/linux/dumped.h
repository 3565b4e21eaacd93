/* The kernel of a dump. Memory may hold others too, from earlier boots or from before a kexec. */
#pragma once

#include "vmm/linux/kernel.h"

/* kernel_open() for a machine that has a `dump`. It forgets the dump's misses that did no harm. */
struct kernel *dumped_kernel_open(struct machine *machine, const struct kernel_aids *aids);
