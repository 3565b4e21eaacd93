/* Tells a kernel from its successors, even from another boot of it at the same addresses. */
#pragma once

#include "vmm/linux/memory.h"

/* `registers` are those of each vCPU when the kernel was found. */
struct identity *identity_create(const struct machine *machine,
				 const struct vcpu_registers *registers);
void identity_destroy(struct identity *identity);

/* Has the kernel got so far that there is something to know this boot by? */
bool identity_is_readable(const struct kernel *kernel);
void identity_remember(struct kernel *kernel);

/* Do the vCPU's page tables lead to this kernel? */
bool vcpu_maps_image(const struct kernel *kernel, const struct vcpu_registers *registers);

/*
 * With the machine paused: do the vCPUs still run this kernel, and not firmware or a successor?
 * 1 or 0; -1 if their registers cannot be read, as when the pause has been cut short.
 */
int kernel_is_running(const struct kernel *kernel);
