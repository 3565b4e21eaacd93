/* Hides a stop of the vCPUs from the guest's clocks. */
#pragma once

#include "vmm/machine/kvm/vm.h"

struct guest_clock;

/* Once the vCPUs exist. It is one allocation, for free(). */
struct guest_clock *guest_clock_create(const struct vm *vm);

/* These need stopped vCPUs. Restoring sets the clocks back to when they were saved. */
void guest_clock_save(struct guest_clock *clock);
int guest_clock_restore(const struct guest_clock *clock);
