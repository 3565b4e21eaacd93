/* Tells a kernel from its successors, even from another boot of it at the same addresses. */
#pragma once

#include "vmm/linux/memory.h"

struct identity *identity_create(void);
void identity_destroy(struct identity *identity);

/* `registers` are those of each vCPU when the kernel was found. */
void identity_note_vcpus(struct kernel *kernel, const struct vcpu_registers *registers);

/* Has the kernel got so far that there is something to know this boot by? */
bool identity_is_readable(const struct kernel *kernel);
void identity_remember(struct kernel *kernel);

/* Do the vCPU's page tables lead to this kernel? */
bool vcpu_maps_image(const struct kernel *kernel, const struct vcpu_registers *registers);

/* Does its memory say that one of its CPUs runs a nested guest? */
bool kernel_runs_a_guest(const struct kernel *kernel);

/* For a kernel that is running: are these the registers of one of its own guests? */
bool vcpu_is_nested(const struct kernel *kernel, const struct vcpu_registers *registers);

/*
 * With the machine paused: do the vCPUs still run this kernel, and not firmware or a successor?
 * 1 or 0; -1 if their registers cannot be read, as when the pause has been cut short.
 */
int kernel_is_running(const struct kernel *kernel);
